//! Decoded pages, within a limit in bytes. A segment never changes, so a cached page is never stale.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use quick_cache::Weighter;
use quick_cache::sync::Cache;

/// A segment's id, and the offset of the page in it.
type PageKey = (u64, u64);

#[derive(Clone)]
struct Cached {
    page: Arc<dyn Any + Send + Sync>,
    bytes: usize,
    /// Whether it has been asked for since the last [`PageCache::drop_unused`].
    is_used: Arc<AtomicBool>,
}

impl Cached {
    fn new(page: Arc<dyn Any + Send + Sync>, bytes: usize) -> Self {
        Self { page, bytes, is_used: Arc::new(AtomicBool::new(true)) }
    }

    fn use_page<T: Any + Send + Sync>(self) -> Option<Arc<T>> {
        self.is_used.store(true, Ordering::Relaxed);
        self.page.downcast().ok()
    }
}

#[derive(Clone)]
struct ByBytes;

impl Weighter<PageKey, Cached> for ByBytes {
    fn weight(&self, _: &PageKey, cached: &Cached) -> u64 {
        cached.bytes as u64 + 128
    }
}

pub struct PageCache(Cache<PageKey, Cached, ByBytes>);

impl PageCache {
    /// For all the queries of a daemon.
    pub fn for_queries() -> Self {
        Self::new(32 << 20)
    }

    /// For all the queries of a daemon that read the archive's rollups.
    pub fn for_archive() -> Self {
        // The pages are larger, and a cache that expects few is not split.
        Self(Cache::with_weighter(32, 64 << 20, ByBytes))
    }

    /// For one pass over some segments, which would push the pages that queries need out of theirs.
    pub fn for_one_pass() -> Self {
        Self::new(8 << 20)
    }

    fn new(bytes: usize) -> Self {
        // The cache splits itself by the expected count, and takes no item that is heavier than one such part.
        Self(Cache::with_weighter(bytes >> 17, bytes as u64, ByBytes))
    }

    #[inline]
    pub fn get<T: Any + Send + Sync>(&self, segment: u64, offset: u64) -> Option<Arc<T>> {
        self.0.get(&(segment, offset))?.use_page()
    }

    /// All who ask for a missing page at the same time wait for one `load`, which returns the page and its weight.
    ///
    /// Returns `None` if a page of another type is cached in that place.
    pub async fn get_or_load<T: Any + Send + Sync, E>(
        &self,
        segment: u64,
        offset: u64,
        load: impl Future<Output = Result<(T, usize), E>>,
    ) -> Result<Option<Arc<T>>, E> {
        let load = async { load.await.map(|(page, bytes)| Cached::new(Arc::new(page), bytes)) };
        let cached = self.0.get_or_insert_async(&(segment, offset), load).await?;
        Ok(cached.use_page())
    }

    pub(super) fn insert<T: Any + Send + Sync>(&self, segment: u64, offset: u64, page: T, bytes: usize) -> Arc<T> {
        let page = Arc::new(page);
        self.0.insert((segment, offset), Cached::new(page.clone(), bytes));
        page
    }

    /// Drops the pages that nobody has asked for since the last call.
    pub fn drop_unused(&self) {
        self.0.retain(|_, cached| cached.is_used.swap(false, Ordering::Relaxed));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_pages_that_are_still_asked_for_stay() {
        let cache = PageCache::for_queries();
        cache.insert(1, 0, "busy", 4);
        cache.insert(2, 0, "idle", 4);
        cache.drop_unused();
        assert!(cache.get::<&str>(1, 0).is_some());

        cache.drop_unused();
        assert_eq!(cache.get(1, 0), Some(Arc::new("busy")));
        assert_eq!(cache.get::<&str>(2, 0), None);
    }
}

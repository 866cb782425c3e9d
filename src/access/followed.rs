//! A value made from files, and made again when they change.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use tracing::{info, warn};

use crate::config::ConfigError;
use crate::telemetry::Metrics;

/// Each file's bytes, or why it cannot be read. Times would miss the swap of links by which Kubernetes updates one.
type Contents = Vec<Result<Vec<u8>, String>>;
type Make<T> = Box<dyn Fn(&Contents) -> Result<T, ConfigError> + Send + Sync>;

pub struct Followed<T> {
    /// Each with the setting that names it.
    files: Vec<(&'static str, PathBuf)>,
    make: Make<T>,
    value: RwLock<Arc<T>>,
    seen: Mutex<Seen>,
}

struct Seen {
    latest: Contents,
    tried: Contents,
}

impl<T> Followed<T> {
    pub fn open<const N: usize>(
        files: [(&'static str, &PathBuf); N],
        make: impl Fn([&[u8]; N]) -> Result<T, ConfigError> + Send + Sync + 'static,
    ) -> Result<Self, ConfigError> {
        let settings = files.map(|(setting, _)| setting);
        let make: Make<T> = Box::new(move |contents| {
            let mut all = [&[][..]; N];
            for ((bytes, content), setting) in all.iter_mut().zip(contents).zip(settings) {
                *bytes = content.as_ref().map_err(|cause| ConfigError::value(setting, cause))?;
            }
            make(all)
        });
        let files = Vec::from(files.map(|(setting, path)| (setting, path.clone())));
        let contents = read(&files);
        let value = RwLock::new(Arc::new(make(&contents)?));
        Ok(Self { files, make, value, seen: Mutex::new(Seen { latest: contents.clone(), tried: contents }) })
    }

    pub fn current(&self) -> Arc<T> {
        self.value.read().clone()
    }

    /// A change counts once it has been seen twice, so that a file being written is not taken for the whole.
    pub fn refresh(&self, metrics: &Metrics) {
        let (contents, mut seen, setting) = (read(&self.files), self.seen.lock(), self.files[0].0);
        let failing = metrics.reload_failing.with_label_values(&[setting]);
        if contents != seen.latest {
            seen.latest = contents;
        } else if contents != seen.tried {
            let made = (self.make)(&contents).map(|value| *self.value.write() = Arc::new(value));
            failing.set(made.is_err().into());
            match made {
                Ok(()) => info!(setting, "reloaded"),
                Err(error) => warn!("{error}; what was loaded before stays in use"),
            }
            seen.tried = contents;
        }
    }
}

/// The cause leaves the path out, since a secret is easily put where the name of its file belongs.
fn read(files: &[(&str, PathBuf)]) -> Contents {
    files
        .iter()
        .map(|(_, path)| std::fs::read(path).map_err(|error| format!("cannot read the file: {error}")))
        .collect()
}

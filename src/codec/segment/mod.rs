//! A segment holds the chunks of many series, sorted by series, field and time. It never changes once it is written.
//!
//! It is a run of pages, followed by a directory that says where they are. A reader can therefore fetch just the pages
//! that it needs. docs/reference/format/segment.md has the layout.

mod builder;
mod directory;
mod items;
mod names;
#[cfg(test)]
mod tests;

pub use builder::Builder;
pub use directory::{Class, Content, Directory, FOOTER_BYTES, Header, ItemList, Place};
pub use items::ItemPage;
pub use names::{ChunkPlace, NamePage};

//! RESP, the protocol of Redis: commands as clients frame them, and replies in versions 2 and 3.

mod frame;
mod reply;
#[cfg(test)]
mod tests;

pub use frame::{FrameError, Framer, Words};
pub use reply::{Reply, Version};

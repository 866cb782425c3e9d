//! Text protocols on raw sockets, whose senders get no reply.

mod tcp;
mod udp;

pub use tcp::serve_tcp;
pub use udp::serve_udp;

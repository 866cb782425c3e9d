//! Text protocols on raw sockets, whose senders get no reply.

mod framed;
mod tcp;
mod udp;

pub use framed::{Graphite, Influx};
pub use tcp::serve_tcp;
pub use udp::serve_udp;

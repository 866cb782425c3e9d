//! UDP. A sender cannot be slowed down, so what finds no room is dropped and counted.

use std::sync::Arc;
use std::time::Duration;

use tokio::net::UdpSocket;
use tracing::warn;

use crate::ingest::{Delivery, Ingest, Origin};
use crate::net::Serving;
use crate::protocol::line::LineParser;
use crate::telemetry::{Protocol, Throttle};

const LARGEST_DATAGRAM: usize = 65_536;

pub async fn serve_udp(serving: Serving, socket: UdpSocket, ingest: Arc<Ingest>) {
    let on_skew = serving.config.clock.on_skew;
    let origin = Origin { protocol: Protocol::LINE_UDP, delivery: Delivery::Datagram, on_skew };
    let take = async move |datagram: &[u8]| {
        _ = ingest.write(LineParser::new(datagram, None), datagram.len(), origin).await;
    };
    receive(&serving, "line.udp", &socket, take).await;
}

/// Hands each datagram to `take`, until the daemon stops.
pub async fn receive(serving: &Serving, listener: &str, socket: &UdpSocket, mut take: impl AsyncFnMut(&[u8])) {
    let receive = async {
        let mut datagram = vec![0; LARGEST_DATAGRAM];
        loop {
            let (length, peer) = match serving.stop.run_until_cancelled(socket.recv_from(&mut datagram)).await {
                Some(Ok(received)) => received,
                Some(Err(_)) => continue,
                // Stopping: first what the kernel already has.
                None => match socket.try_recv_from(&mut datagram) {
                    Ok(received) => received,
                    Err(_) => break,
                },
            };
            if serving.admits(listener, peer) {
                take(&datagram[..length]).await;
            }
            tokio::task::consume_budget().await;
        }
    };
    tokio::select! {
        () = receive => {}
        () = count_kernel_drops(serving, socket) => {}
    }
}

async fn count_kernel_drops(serving: &Serving, socket: &UdpSocket) {
    let (mut counted, log) = (0, Throttle::default());
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let Some(total) = kernel_drops(socket).filter(|&total| total > counted) else { continue };
        serving.metrics.udp_dropped.inc_by(total - counted);
        if let Some(suppressed) = log.allow() {
            warn!(datagrams = total - counted, suppressed, "the kernel dropped datagrams: raise net.core.rmem_max");
        }
        counted = total;
    }
}

/// From Linux's table of UDP sockets, where the tenth column is the inode and the last the drops.
fn kernel_drops(socket: &UdpSocket) -> Option<u64> {
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::MetadataExt;

    let inode = std::fs::metadata(format!("/proc/self/fd/{}", socket.as_raw_fd())).ok()?.ino().to_string();
    let table = if socket.local_addr().ok()?.is_ipv4() { "/proc/self/net/udp" } else { "/proc/self/net/udp6" };
    let table = std::fs::read_to_string(table).ok()?;
    let row = table.lines().find(|row| row.split_whitespace().nth(9) == Some(&inode))?;
    row.split_whitespace().last()?.parse().ok()
}

//! Receives UDP. A sender cannot be slowed down, so a datagram that finds no room is dropped and counted.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::net::UdpSocket;
use tracing::warn;

use super::foreign::Foreign;
use super::framed::Framed;
use super::kernel_drops::KernelDrops;
use crate::ingest::{Delivery, Ingest, Origin};
use crate::net::Serving;
use crate::telemetry::Denial;

const MAX_DATAGRAM_BYTES: usize = 65_536;
/// How long a stopping daemon goes on taking what the kernel holds. It needs the rest of its time to store that.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(1500);
/// How long it then spends on counting what is left.
const DISCARD_TIMEOUT: Duration = Duration::from_millis(500);

pub async fn serve_udp<F: Framed>(serving: Serving, socket: UdpSocket, format: F, ingest: Arc<Ingest>) {
    let on_skew = serving.config.clock.on_skew;
    let origin = Origin::anonymous(F::UDP.protocol, Delivery::Datagram, on_skew);
    let handle = async move |datagram: &[u8]| {
        let known = ingest.known_series();
        _ = ingest.write(format.parser(datagram, &known), datagram.len(), &origin).await;
    };
    receive(&serving, F::UDP.setting, socket, handle).await;
}

/// Hands each datagram to `handle`, until the daemon stops.
pub async fn receive(serving: &Serving, listener: &str, socket: UdpSocket, mut handle: impl AsyncFnMut(&[u8])) {
    let mut drops = KernelDrops::of(&socket);
    let mut buffer = vec![0; MAX_DATAGRAM_BYTES];
    let receiving = async {
        while let Some(received) = serving.stop.run_until_cancelled(socket.recv_from(&mut buffer)).await {
            if let Ok((length, peer)) = received
                && admits(serving, listener, peer, &buffer[..length])
            {
                handle(&buffer[..length]).await;
            }
            tokio::task::consume_budget().await;
        }
    };
    tokio::select! {
        () = receiving => {}
        () = drops.watch(serving, listener) => {}
    }

    // The daemon is stopping. The last datagrams are read without the runtime, which may not have noticed them yet.
    let Ok(socket) = socket.into_std() else { return };
    // If this fails, the deadlines below still end a flood.
    _ = close_to_senders(&socket);
    let deadline = Instant::now() + DRAIN_TIMEOUT;
    while Instant::now() < deadline
        && let Ok((length, peer)) = socket.recv_from(&mut buffer)
    {
        if admits(serving, listener, peer, &buffer[..length]) {
            handle(&buffer[..length]).await;
        }
        tokio::task::yield_now().await;
    }
    discard_the_rest(serving, listener, &socket);
    drops.count(serving);
    drops.log(listener);
}

/// Whether a datagram is from an allowed network, and not of another protocol. A refusal is counted and logged.
fn admits(serving: &Serving, listener: &str, peer: SocketAddr, datagram: &[u8]) -> bool {
    if !serving.admits(listener, peer) {
        return false;
    }
    let Some(foreign) = Foreign::recognise(datagram) else { return true };
    serving.metrics.deny(listener, Denial::WrongProtocol, Some(peer), foreign.cause());
    false
}

/// A socket that is connected to itself keeps the datagrams that it holds, and looks closed to everyone else.
fn close_to_senders(socket: &std::net::UdpSocket) -> io::Result<()> {
    socket.connect(socket.local_addr()?)
}

fn discard_the_rest(serving: &Serving, listener: &str, socket: &std::net::UdpSocket) {
    let deadline = Instant::now() + DISCARD_TIMEOUT;
    let mut datagrams = 0;
    while Instant::now() < deadline && socket.recv(&mut [0]).is_ok() {
        datagrams += 1;
    }
    if datagrams > 0 {
        serving.metrics.udp_dropped.inc_by(datagrams);
        warn!(listener, datagrams, "datagrams were lost: the daemon stopped before it could read them");
    }
}

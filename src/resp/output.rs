//! A connection's replies on their way out.
//!
//! They are queued, because a client may send a whole pipeline before it reads any reply.

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::room::{FREE_BYTES, Pool};
use crate::model::Charge;
use crate::protocol::resp::Reply;

/// Replies are queued once there are this many bytes of them, without waiting for the end of the pipeline.
const CHUNK_BYTES: usize = 64 << 10;
/// What a chunk takes in the queue, beside its bytes.
const CHUNK_OVERHEAD: usize = 128;

/// The client has gone, or takes its replies too slowly.
pub struct Closed;

pub struct Output {
    /// The replies that have not been queued yet.
    pub reply: Reply,
    queue: UnboundedSender<Chunk>,
    own: Pool,
    shared: Pool,
}

pub struct Chunk {
    pub bytes: Vec<u8>,
    /// Its memory counts against some limit until this is dropped.
    _counted: Box<dyn Send>,
}

impl Output {
    pub fn new(shared: &Pool) -> (Self, UnboundedReceiver<Chunk>) {
        let (queue, chunks) = unbounded_channel();
        (Self { reply: Reply::default(), queue, own: Pool::new(FREE_BYTES), shared: shared.clone() }, chunks)
    }

    pub async fn flush(&mut self) -> Result<(), Closed> {
        let bytes = std::mem::take(&mut self.reply.bytes);
        if bytes.is_empty() {
            return Ok(());
        }
        let size = bytes.capacity() + CHUNK_OVERHEAD;
        let permit = match self.own.try_take(size) {
            Some(permit) => permit,
            None => self.shared.take(size).await.map_err(|_| Closed)?,
        };
        self.queue.send(Chunk { bytes, _counted: Box::new(permit) }).map_err(|_| Closed)
    }

    pub async fn flush_if_large(&mut self) -> Result<(), Closed> {
        if self.reply.bytes.len() >= CHUNK_BYTES { self.flush().await } else { Ok(()) }
    }

    /// Adds the reply to a read. A large one goes on counting against `query.max_memory`.
    pub async fn add_answer(&mut self, bytes: Vec<u8>, charge: Charge) -> Result<(), Closed> {
        if bytes.len() < CHUNK_BYTES {
            self.reply.bytes.extend_from_slice(&bytes);
            return Ok(());
        }
        self.flush().await?;
        self.queue.send(Chunk { bytes, _counted: Box::new(charge) }).map_err(|_| Closed)
    }
}

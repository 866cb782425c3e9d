//! The parcels that wait for one batcher, oldest first. Each stays here until it is settled.

use std::collections::VecDeque;
use std::sync::Arc;

use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::forecast::Forecast;
use super::queue::{Parcel, Unavailable};

pub struct Inbox {
    channel: mpsc::Receiver<Parcel>,
    pub forecast: Arc<Forecast>,
    closing: CancellationToken,
    waiting: VecDeque<Parcel>,
    points: usize,
    /// Points that came in since [`Inbox::arrivals`] was last asked.
    arrivals: usize,
}

impl Inbox {
    pub fn new(channel: mpsc::Receiver<Parcel>, forecast: Arc<Forecast>, closing: CancellationToken) -> Self {
        Self { channel, forecast, closing, waiting: VecDeque::new(), points: 0, arrivals: 0 }
    }

    /// Waits for more to come in. False if nothing more ever will.
    pub async fn receive(&mut self) -> bool {
        let first = match self.closing.run_until_cancelled(self.channel.recv()).await {
            Some(parcel) => parcel,
            None => {
                self.channel.close();
                self.channel.recv().await
            }
        };
        let any = first.map(|parcel| self.push(parcel)).is_some();
        self.collect();
        any
    }

    /// Waits until something is here. False if nothing ever will be.
    pub async fn occupied(&mut self) -> bool {
        self.collect();
        !self.waiting.is_empty() || self.receive().await
    }

    pub fn collect(&mut self) {
        while let Ok(parcel) = self.channel.try_recv() {
            self.push(parcel);
        }
    }

    fn push(&mut self, parcel: Parcel) {
        self.points += parcel.len();
        self.arrivals += parcel.len();
        self.waiting.push_back(parcel);
    }

    pub fn parcels(&self) -> impl ExactSizeIterator<Item = &Parcel> {
        self.waiting.iter()
    }

    pub fn points(&self) -> usize {
        self.points
    }

    pub fn arrivals(&mut self) -> usize {
        std::mem::take(&mut self.arrivals)
    }

    /// When the first in line arrived.
    pub fn since(&self) -> Instant {
        self.waiting.front().map_or_else(Instant::now, |parcel| parcel.terms().arrived)
    }

    /// How many parcels from the front it takes to reach `points` or `bytes`, or all if they do not.
    pub fn enough_for(&self, points: usize, bytes: usize) -> usize {
        let mut sums = (0, 0);
        let reached = self.waiting.iter().position(|parcel| {
            sums = (sums.0 + parcel.len(), sums.1 + parcel.bytes());
            sums.0 >= points || sums.1 >= bytes
        });
        reached.map_or(self.waiting.len(), |last| last + 1)
    }

    pub fn take(&mut self, count: usize) -> impl Iterator<Item = Parcel> {
        self.points -= self.waiting.iter().take(count).map(Parcel::len).sum::<usize>();
        self.forecast.remove(self.waiting.iter().take(count).map(Parcel::bytes).sum());
        self.waiting.drain(..count)
    }

    /// Fails the parcels that `given_up` picks, and returns the number of their points.
    pub fn fail(&mut self, cause: &Unavailable, given_up: impl Fn(&Parcel) -> bool) -> usize {
        self.collect();
        let before = self.points;
        for parcel in std::mem::take(&mut self.waiting) {
            if given_up(&parcel) {
                self.points -= parcel.len();
                self.forecast.remove(parcel.bytes());
                parcel.fail(cause);
            } else {
                self.waiting.push_back(parcel);
            }
        }
        before - self.points
    }
}

//! Bounds the work in formats that name labels once and use them for many points.

use crate::model::{Reason, Refusal, limits};

#[derive(Clone, Copy, Debug, Default)]
pub struct Allowance {
    spent: usize,
}

impl Allowance {
    #[inline]
    pub fn spend(&mut self, bytes: usize) {
        self.spent += bytes;
    }

    #[inline]
    pub fn check(self, position: u32) -> Result<(), Refusal> {
        if self.spent <= limits::SPELLED_BYTES {
            return Ok(());
        }
        let cause = format!(
            "the request's points, each with its labels, come to more than the limit of {} bytes; the rest was not read",
            limits::SPELLED_BYTES
        );
        Err(Refusal::new(position, Reason::Limit, cause))
    }
}

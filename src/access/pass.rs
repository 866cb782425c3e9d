//! The random secrets of signing in: one-time codes, and the cookies of sessions.
//!
//! Redis is told a pass's hash, and a proof that ties the pass to a token. Only someone who has the pass can check the
//! proof, so those who can read Redis can neither use a pass nor test guesses at a token.

use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::config::Secret;

/// It has no `Debug`, so that it cannot end up in a log.
pub struct Pass(String);

impl Pass {
    pub fn random() -> Self {
        Self(format!("{:032x}", rand::random::<u128>()))
    }

    /// What a client has sent, which may be anything.
    pub fn offered(text: &str) -> Self {
        Self(text.trim().to_owned())
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }

    pub fn hash(&self) -> String {
        hash_of(&["pass", &self.0])
    }

    pub fn proof_for(&self, token: &Secret) -> String {
        hash_of(&["proof", &self.0, token.reveal()])
    }

    /// Whether `proof` ties this pass to `token`.
    pub fn is_for(&self, token: &Secret, proof: &str) -> bool {
        self.proof_for(token).as_bytes().ct_eq(proof.as_bytes()).into()
    }
}

/// 160 bits in hex, which leave a key within its limit on length. A token has no spaces, so they keep the parts apart.
fn hash_of(parts: &[&str]) -> String {
    let digest = Sha256::digest(parts.join(" "));
    digest[..20].iter().map(|byte| format!("{byte:02x}")).collect()
}

//! The tokens with which someone can sign in.

use std::sync::Arc;

use super::pass::Pass;
use super::reloading::Reloading;
use super::tokens::{Scope, Sender, Token};
use super::{Access, open_tokens_file};
use crate::config::{Config, ConfigError, Secret};

/// A token with the read scope.
pub struct ReadToken {
    pub sender: Arc<Sender>,
    pub secret: Secret,
}

impl ReadToken {
    fn of(token: &Token) -> Option<Self> {
        token.scopes.contains(&Scope::Read).then(|| Self { sender: token.sender.clone(), secret: token.secret.clone() })
    }

    /// Those of `auth.tokens_file`, in its order.
    pub fn all_in_file(config: &Config) -> Result<Vec<Self>, ConfigError> {
        let Some(file) = open_tokens_file(config)? else { return Ok(Vec::new()) };
        Ok(file.current().iter().filter_map(Self::of).collect())
    }
}

impl Access {
    /// The token to which `proof` ties `pass`. `None` once that token is gone, or may no longer read.
    pub fn token_behind(&self, pass: &Pass, proof: &str) -> Option<ReadToken> {
        let named_tokens = self.named_tokens.as_ref().map(Reloading::current);
        let mut all = self.default_token.iter().chain(named_tokens.iter().flat_map(|tokens| tokens.iter()));
        // If `auth.token` is in the file too, its entry there counts, as it does when the token itself is sent.
        all.rfind(|token| pass.is_for(&token.secret, proof)).and_then(ReadToken::of)
    }
}

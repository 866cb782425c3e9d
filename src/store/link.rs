//! A connection to the store that replaces itself when it breaks.

use std::sync::Arc;
use std::time::Duration;

use rand::RngExt;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::session::Session;
use super::{Store, StoreError, meta};

const FIRST_WAIT: Duration = Duration::from_millis(50);
const LONGEST_WAIT: Duration = Duration::from_secs(1);

pub struct Link {
    pub store: Store,
    state: Mutex<State>,
}

enum State {
    Unused,
    Up(Arc<Session>),
    Down { error: StoreError, until: Instant, wait: Duration },
}

impl Link {
    pub fn new(store: &Store) -> Self {
        Self { store: store.clone(), state: Mutex::new(State::Unused) }
    }

    /// A session with a store that agrees with the settings. While it backs off, this fails at once.
    pub async fn session(&self) -> Result<Arc<Session>, StoreError> {
        let mut state = self.state.lock().await;
        let wait = match &*state {
            State::Up(session) if session.is_usable() => return Ok(session.clone()),
            State::Down { error, until, .. } if Instant::now() < *until => return Err(error.clone()),
            State::Down { wait, .. } => LONGEST_WAIT.min(2 * *wait),
            State::Up(_) | State::Unused => FIRST_WAIT,
        };
        let open = async {
            let session = Session::open(&self.store).await?;
            meta::check(&session).await?;
            Ok(Arc::new(session))
        };
        let opened: Result<_, StoreError> = open.await;
        *state = match &opened {
            Ok(session) => State::Up(session.clone()),
            Err(error) => {
                let until = Instant::now() + rand::rng().random_range(wait / 2..=wait);
                State::Down { error: error.clone(), until, wait }
            }
        };
        opened
    }
}

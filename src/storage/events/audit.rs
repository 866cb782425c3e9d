//! The events that record what was done to the store, and who has signed in.

use tracing::warn;

use super::add::add;
use crate::client::Purpose;
use crate::model::{AUDIT_KIND, Event, excerpt, limits, time};
use crate::storage::connection::StoreConnection;

/// What an audit event is about: its label `action`.
#[derive(Clone, Copy)]
pub enum Action {
    Delete,
    Restore,
    Migrate,
    SignIn,
}

impl Action {
    fn as_str(self) -> &'static str {
        match self {
            Self::Delete => "delete",
            Self::Restore => "restore",
            Self::Migrate => "migrate",
            Self::SignIn => "sign_in",
        }
    }
}

/// Records something that has been done. It cannot be undone any more, so a failure is only logged.
pub async fn audit(connection: &StoreConnection, action: Action, mut text: String) {
    text.truncate(text.floor_char_boundary(limits::STRING_BYTES));
    let labels = [("action".to_owned(), action.as_str().to_owned())].into();
    let events = [Event { time: time::now(), kind: AUDIT_KIND.into(), text, labels }];
    // A delete or a migration is the way out of a full Redis, and must be on record then too.
    if let Err(error) = Box::pin(add(connection, &events, Purpose::Reclaim)).await {
        warn!("the audit event {} may not be stored: {error}", excerpt(&events[0].text));
    }
}

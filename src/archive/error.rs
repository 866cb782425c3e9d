//! What can go wrong with the archive.

use crate::client::StoreError;

#[derive(Clone, Debug, thiserror::Error)]
pub enum ArchiveError {
    /// The same call may succeed later.
    #[error("the archive is unavailable: {0}")]
    Unavailable(String),
    #[error("archive file {file} is damaged: {cause}")]
    Damaged { file: String, cause: String },
    #[error("more than {0} days of series match in the archive: add a matcher, or shorten the range")]
    TooWide(usize),
    /// A file is not there. It may simply have been replaced since it was listed.
    #[error("the archive is unavailable: its file {0} is missing")]
    Gone(String),
    /// A read has met a limit of its query.
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl ArchiveError {
    pub(super) fn damaged(file: impl ToString, cause: impl ToString) -> Self {
        Self::Damaged { file: file.to_string(), cause: cause.to_string() }
    }

    pub(super) fn unavailable(error: impl std::error::Error) -> Self {
        let mut text = error.to_string();
        // Only the root cause says why a request could not be sent.
        let root = std::iter::successors(error.source(), |cause| cause.source()).last().map(ToString::to_string);
        if let Some(root) = root.filter(|root| !text.contains(root)) {
            text = format!("{text}: {root}");
        }
        Self::Unavailable(without_reply(&text))
    }
}

impl From<object_store::Error> for ArchiveError {
    fn from(error: object_store::Error) -> Self {
        match error {
            object_store::Error::NotFound { path, .. } => Self::Gone(path),
            other => Self::unavailable(other),
        }
    }
}

/// Turns "not found" into `None`.
pub fn if_found<T>(outcome: object_store::Result<T>) -> Result<Option<T>, ArchiveError> {
    match outcome {
        Ok(value) => Ok(Some(value)),
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// Cuts a server's XML reply down to its error code. The rest can repeat the request, with its key and session token.
fn without_reply(text: &str) -> String {
    let Some(start) = ["<?xml", "<Error"].iter().filter_map(|tag| text.find(tag)).min() else { return text.into() };
    let code = text.split_once("<Code>").and_then(|(_, rest)| rest.split_once('<')).map_or("", |(code, _)| code);
    format!("{}{code}", &text[..start])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_keeps_its_code_and_loses_the_key() {
        let reply = "403: <?xml?>\n<Error><Code>InvalidAccessKeyId</Code><AWSAccessKeyId>KEY</AWSAccessKeyId></Error>";
        assert_eq!(without_reply(reply), "403: InvalidAccessKeyId");
    }
}

//! The labels of a token. Its writes get them, and its reads see only what has them.

use std::sync::Arc;

use super::labels::{ExtraLabel, ExtraLabelError};
use super::{Matcher, Series, limits};

/// Separates a name from the team that follows it. A team's text has this character only in escaped form.
const TAG_START: char = '\0';

/// It has no `Default`, so that access to everything is never given by accident.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Team(Option<Arc<[ExtraLabel]>>);

#[derive(Debug, thiserror::Error)]
pub enum TeamError {
    #[error("there must be 1 to {} labels", limits::LABELS)]
    Count,
    #[error("a name cannot start with exported_, which marks a label that another has replaced")]
    Exported,
    #[error("a name or a value is empty or too long, or a name is __name__")]
    Label(#[from] ExtraLabelError),
}

impl Team {
    /// No labels: it writes and reads any series.
    pub const UNRESTRICTED: Self = Self(None);

    /// `labels` are names and values, and no name is there twice.
    pub fn new<'a>(labels: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Self, TeamError> {
        let mut checked = Vec::new();
        for (name, value) in labels {
            if name.starts_with("exported_") {
                return Err(TeamError::Exported);
            }
            checked.push(ExtraLabel::checked(name, value)?);
        }
        if !(1..=limits::LABELS).contains(&checked.len()) {
            return Err(TeamError::Count);
        }
        checked.sort_by(|a, b| a.name().cmp(b.name()));
        Ok(Self(Some(checked.into())))
    }

    #[inline]
    pub fn is_restricted(&self) -> bool {
        self.0.is_some()
    }

    pub fn labels(&self) -> &[ExtraLabel] {
        self.0.as_deref().unwrap_or_default()
    }

    /// `,name=value` for each label, as in a series' canonical text. It identifies the team.
    pub fn text(&self) -> String {
        self.labels().iter().map(ExtraLabel::escaped).collect()
    }

    /// Together they select the series that the team may see.
    pub fn matchers(&self) -> impl Iterator<Item = Matcher> {
        self.labels().iter().map(|label| Matcher::equal(label.name(), label.value()))
    }

    /// Whether `text` has all the team's labels. It is a series' canonical text, or a team's.
    pub fn may_see(&self, text: &str) -> bool {
        let has =
            |own: &ExtraLabel| Series::labels_of(text).any(|(name, value)| name == own.name() && value == own.value());
        self.labels().iter().all(has)
    }

    /// Gives the team's labels to the canonical text in `series`, over any of the same names.
    pub fn force_on(&self, series: &mut String, scratch: &mut String) {
        for label in self.labels() {
            label.set_in(series, scratch);
        }
    }

    /// `name`, marked as this team's.
    pub fn tag(&self, name: &str) -> String {
        if self.is_restricted() { format!("{name}{TAG_START}{}", self.text()) } else { name.into() }
    }

    /// The name that [`Self::tag`] was given, and the text of its team if that was restricted.
    pub fn split_tag(tagged: &str) -> (&str, Option<&str>) {
        tagged.rsplit_once(TAG_START).map_or((tagged, None), |(name, team)| (name, Some(team)))
    }
}

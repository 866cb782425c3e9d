//! Keeps the rules of `ingest.relabel_file`, and reads them again on request.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::RwLock;
use tracing::{info, warn};

use super::known::CurrentSeries;
use crate::config::{Config, ConfigError, read_text_file, was_not_utf8};
use crate::protocol::Relabelling;
use crate::protocol::relabel::Rules;
use crate::telemetry::Metrics;

const SETTING: &str = "ingest.relabel_file";

pub struct RelabelFile {
    path: PathBuf,
    loaded: RwLock<Loaded>,
}

/// The two are replaced together, so that nothing is remembered of earlier rules.
struct Loaded {
    rules: Arc<Rules>,
    outcomes: CurrentSeries,
}

impl RelabelFile {
    /// Returns `None` if no file is set.
    pub fn open(config: &Config) -> Result<Option<Arc<Self>>, ConfigError> {
        let Some(path) = config.ingest.relabel_file.get() else { return Ok(None) };
        Ok(Some(Arc::new(Self { path: path.clone(), loaded: RwLock::new(load(path)?) })))
    }

    /// The rules for the next input, or `None` if the file has none.
    pub(super) fn current(&self) -> Option<Relabelling> {
        let Loaded { rules, outcomes } = &*self.loaded.read();
        (!rules.is_empty()).then(|| Relabelling { rules: rules.clone(), outcomes: outcomes.get() })
    }

    pub fn reload(&self, metrics: &Metrics) {
        let failing = metrics.reload_failing.with_label_values(&[SETTING]);
        match load(&self.path) {
            Ok(loaded) => {
                let rules = loaded.rules.len();
                *self.loaded.write() = loaded;
                failing.set(0);
                info!(setting = SETTING, rules, "reloaded");
            }
            Err(error) => {
                failing.set(1);
                warn!("{error}; what was loaded before stays in use");
            }
        }
    }
}

fn load(path: &Path) -> Result<Loaded, ConfigError> {
    let invalid = |cause: String| ConfigError::value(SETTING, format!("{}: {cause}", path.display()));
    let text = read_text_file(path).map_err(|error| invalid(error.to_string()))?;
    // A pattern with a misread letter would quietly match nothing. Comments may have any encoding.
    if let Some(index) = text.lines().position(|line| was_not_utf8(line.split('#').next().unwrap_or(line))) {
        return Err(invalid(format!("line {} is not UTF-8", index + 1)));
    }
    let rules = Rules::parse(&text).map_err(|error| invalid(error.to_string()))?;
    Ok(Loaded { rules: Arc::new(rules), outcomes: CurrentSeries::default() })
}

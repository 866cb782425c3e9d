//! Reads the settings from their file and the environment.

use std::ffi::OsString;
use std::path::Path;

use config::Environment;
use serde_json::Value;

use super::error::ConfigError;
use super::text_file::read_text_file;
use super::toml::{explain_syntax, parse_source};
use super::{Config, Given, rules};

const ENVIRONMENT_PREFIX: &str = "TIDEGATE";

const RULES_VARIABLE: &str = "TIDEGATE_RETENTION__RULES";

type Variables = config::Map<String, String>;

impl Config {
    pub fn load(path: Option<&Path>) -> Result<Self, ConfigError> {
        let lossy = |text: OsString| text.to_string_lossy().into_owned();
        let variables = std::env::vars_os().map(|(name, value)| (lossy(name), lossy(value))).collect();
        Self::from_sources(path, variables)
    }

    fn from_sources(path: Option<&Path>, variables: Variables) -> Result<Self, ConfigError> {
        check_underscores(&variables)?;
        let merged = merge(path, variables)?;
        let is_given = |setting| merged.get::<Value>(setting).is_ok();
        let given = Given {
            raw: is_given("retention.raw"),
            rollups: is_given("retention.rollups"),
            rules: is_given("retention.rules"),
            events: is_given("retention.events"),
            archive_url: is_given("archive.url"),
            archive_retention: is_given("archive.retention"),
            max_hold: is_given("archive.max_hold"),
        };
        let config: Self = serde_path_to_error::deserialize(merged).map_err(explain_value)?;
        rules::check(&config)?;
        Ok(Self { given, ..config })
    }

    /// Each setting's dotted name and its value, with secrets hidden.
    pub fn entries(&self) -> Vec<(String, Value)> {
        let Ok(Value::Object(sections)) = serde_json::to_value(self) else { return Vec::new() };
        let mut entries = Vec::new();
        for (section, table) in sections {
            let Value::Object(table) = table else { continue };
            for (key, value) in table {
                entries.push((format!("{section}.{key}"), value));
            }
        }
        entries
    }
}

/// Refuses a variable such as `TIDEGATE_REDIS_URL`, which lacks an underscore and would otherwise be ignored.
fn check_underscores(variables: &Variables) -> Result<(), ConfigError> {
    for (setting, _) in Config::default().entries() {
        let variable = |separator| format!("{ENVIRONMENT_PREFIX}_{}", setting.to_uppercase().replace('.', separator));
        if variables.contains_key(&variable("_")) {
            return Err(ConfigError::Underscore(variable("_"), variable("__")));
        }
    }
    Ok(())
}

/// The file's settings, overridden by those of the environment.
fn merge(path: Option<&Path>, mut variables: Variables) -> Result<config::Config, ConfigError> {
    let in_file = |cause| ConfigError::File { path: path.unwrap_or(Path::new("")).into(), cause };
    let text = match path {
        Some(path) => read_text_file(path).map_err(|error| in_file(error.to_string()))?,
        None => String::new(),
    };
    let file = parse_source(&text).map_err(in_file)?;
    // This is the one setting that is not a plain text, so its variable holds TOML.
    let rules = variables.remove(RULES_VARIABLE).map(|rules| if rules.is_empty() { "[]".into() } else { rules });
    let rules = rules.map(|rules| format!("retention.rules = {rules}")).unwrap_or_default();
    let rules =
        parse_source(&rules).map_err(|cause| ConfigError::Value { setting: "retention.rules".into(), cause })?;
    // Kubernetes sets TIDEGATE_PORT and the like for a service of that name. They are not settings.
    variables.retain(|name, _| name.contains("__"));
    let environment =
        Environment::with_prefix(ENVIRONMENT_PREFIX).prefix_separator("_").separator("__").source(Some(variables));
    let merged = config::Config::builder().add_source(file).add_source(rules).add_source(environment);
    merged.build().map_err(|error| in_file(explain_syntax(&error)))
}

/// Names the setting whose value is wrong.
fn explain_value(error: serde_path_to_error::Error<config::ConfigError>) -> ConfigError {
    let setting = error.path().to_string();
    let is_section = serde_json::to_value(Config::default()).is_ok_and(|all| all.get(&setting).is_some());
    let cause = match error.into_inner() {
        // Serde would quote the value, and `redis = "..."` or `auth = "..."` holds a secret.
        _ if is_section => format!("it is a section: put its settings under [{setting}]"),
        config::ConfigError::At { error, .. } => error.to_string(),
        other => other.to_string(),
    };
    ConfigError::Value { setting, cause }
}

#[cfg(test)]
mod tests {
    use config::{File, FileFormat};

    use super::*;

    fn with_environment(name: &str) -> Result<Config, ConfigError> {
        Config::from_sources(None, [(name.to_owned(), "redis://db".to_owned())].into())
    }

    #[test]
    fn the_shipped_file_has_every_setting_at_its_default() {
        // A setting that the store records is commented out there, so that a copy of the file changes no store.
        let text = include_str!("../../config/tidegate.toml").replace("\n#~ ", "\n");
        let file = File::from_str(&text, FileFormat::Toml);
        let shipped: Value = config::Config::builder().add_source(file).build().unwrap().try_deserialize().unwrap();
        assert_eq!(shipped, serde_json::to_value(Config::default()).unwrap());
    }

    #[test]
    fn a_missing_underscore_is_named_but_other_programs_variables_are_not() {
        assert!(with_environment("TIDEGATE_REDIS_URL").unwrap_err().to_string().contains("TIDEGATE_REDIS__URL"));
        assert!(with_environment("TIDEGATE_REDIS_SERVICE_HOST").is_ok());
        assert!(with_environment("TIDEGATE_REDIS__ULR").unwrap_err().to_string().contains("redis.ulr"));
    }

    #[test]
    fn a_value_in_another_encoding_is_refused_but_a_comment_is_not() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, b"[redis]\npassword = 'M\xfcller'\n").unwrap();
        let message = Config::from_sources(Some(file.path()), config::Map::new()).unwrap_err().to_string();
        assert!(message.contains("line 2 is not UTF-8"), "{message}");

        std::fs::write(&file, b"# By M\xfcller\n[storage]\nprefix = 'a'\n").unwrap();
        assert!(Config::from_sources(Some(file.path()), config::Map::new()).is_ok());
    }

    #[test]
    fn a_syntax_error_does_not_quote_the_file() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "[redis]\nurl = redis://:hunter2@db\n").unwrap();
        let message = Config::from_sources(Some(file.path()), config::Map::new()).unwrap_err().to_string();
        assert!(message.contains("line 2") && !message.contains("hunter2"), "{message}");
    }
}

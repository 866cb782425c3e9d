//! Tokens, and the file that lists them. No message here quotes the file: any part of it may be a misplaced secret.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::config::{ConfigError, Secret, parse_toml};
use crate::model::Team;
use crate::telemetry::hide_from_log;

/// The sender that `auth.token` stands for.
const DEFAULT_SENDER: &str = "default";
/// A sender's name has to fit in the Redis key of its quota.
const MAX_NAME_BYTES: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Read,
    Write,
}

impl Scope {
    fn parse(word: &str) -> Option<Self> {
        [Self::Read, Self::Write].into_iter().find(|scope| scope.as_str().eq_ignore_ascii_case(word.trim()))
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
        }
    }
}

/// Tokens of one name are one sender, so an old and a new one share their quota.
#[derive(Debug)]
pub struct Sender {
    pub name: String,
    /// How many points it may write in one `quota.window`. 0 means no limit.
    pub quota: u64,
    pub team: Team,
}

pub struct Token {
    digest: [u8; 32],
    pub secret: Secret,
    pub sender: Arc<Sender>,
    pub scopes: Vec<Scope>,
}

impl Token {
    fn new(secret: &Secret, sender: Sender, scopes: Vec<Scope>) -> Self {
        hide_from_log(secret.reveal());
        let digest = Sha256::digest(secret.reveal()).into();
        Self { digest, secret: secret.clone(), sender: Arc::new(sender), scopes }
    }

    pub fn with_all_scopes(secret: &Secret, quota: u64) -> Self {
        let sender = Sender { name: DEFAULT_SENDER.into(), quota, team: Team::UNRESTRICTED };
        Self::new(secret, sender, vec![Scope::Read, Scope::Write])
    }
}

/// The token that equals `offered`. Every token's digest is compared, in constant time, so that the time taken says
/// nothing about any token.
pub fn find<'a>(tokens: impl Iterator<Item = &'a Token>, offered: &[u8]) -> Option<&'a Token> {
    let offered = Sha256::digest(offered);
    let mut found = None;
    for token in tokens {
        if token.digest.ct_eq(&offered[..]).into() {
            found = Some(token);
        }
    }
    found
}

/// Parses the text of `auth.tokens_file`. An entry without a quota gets `default_quota`.
pub fn parse(text: &str, default_quota: u64) -> Result<Vec<Token>, ConfigError> {
    parse_entries(text, default_quota).map_err(|cause| ConfigError::value("auth.tokens_file", cause))
}

fn parse_entries(text: &str, default_quota: u64) -> Result<Vec<Token>, String> {
    let mut tables = parse_toml(text)?;
    let entries = match tables.remove("tokens").unwrap_or(Value::Array(Vec::new())) {
        Value::Array(entries) if tables.is_empty() => entries,
        _ => return Err("it must hold only entries that each start with [[tokens]]".into()),
    };
    let mut tokens = Vec::new();
    let mut number_by_digest = HashMap::new();
    for (number, entry) in (1..).zip(&entries) {
        let token = parse_entry(entry, default_quota).map_err(|cause| format!("entry {number}: {cause}"))?;
        if let Some(earlier) = number_by_digest.insert(token.digest, number) {
            return Err(format!("entries {earlier} and {number} have the same token"));
        }
        tokens.push(token);
    }
    Ok(tokens)
}

fn parse_entry(entry: &Value, default_quota: u64) -> Result<Token, String> {
    let entry = entry.as_object().ok_or("it is not a table")?;
    if entry.keys().any(|key| !["name", "token", "scope", "quota", "labels"].contains(&key.as_str())) {
        return Err("it has a key other than name, token, scope, quota and labels".into());
    }
    let text = |key| entry.get(key).and_then(Value::as_str).map(str::trim);
    let Some(name) = text("name").filter(|name| is_valid_name(name)) else {
        return Err(format!("name must be 1 to {MAX_NAME_BYTES} letters, digits or any of _-."));
    };
    let secret: Secret = text("token").ok_or("token must be text in quotes")?.parse()?;
    let scopes = entry.get("scope").and_then(parse_scopes).ok_or(r#"scope must be "write", "read" or "read,write""#)?;
    let quota = match entry.get("quota") {
        Some(quota) => quota.as_u64().ok_or("quota must be a number of points, without quotes")?,
        None => default_quota,
    };
    let team = entry.get("labels").map_or(Ok(Team::UNRESTRICTED), parse_team)?;
    Ok(Token::new(&secret, Sender { name: name.into(), quota, team }, scopes))
}

fn parse_team(value: &Value) -> Result<Team, String> {
    const FORM: &str = r#"labels must be a table of texts, such as { team = "a", "k8s.cluster" = "b" }"#;
    let mut labels = Vec::new();
    for (name, value) in value.as_object().ok_or(FORM)? {
        labels.push((name.as_str(), value.as_str().ok_or(FORM)?));
    }
    Team::new(labels).map_err(|cause| format!("labels: {cause}"))
}

fn is_valid_name(name: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
}

/// Takes an array of scopes, or one string with commas between them.
fn parse_scopes(value: &Value) -> Option<Vec<Scope>> {
    match value {
        Value::Array(words) if !words.is_empty() => words.iter().map(|word| Scope::parse(word.as_str()?)).collect(),
        Value::String(words) => words.split(',').map(Scope::parse).collect(),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ENTRY: &str = "[[tokens]]\nname = \"a\"\ntoken = \"hunter2\"\nscope = \"write\"\n";

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let windows = ENTRY.replace('\n', "\r\n");
        let spaced = ENTRY.replace("\"hunter2\"", "' hunter2 ' # new").replace("\"write\"", "[\"Write\"]");
        for file in [ENTRY, ENTRY.trim_end(), &windows, &spaced] {
            let tokens = parse(file, 7).unwrap();
            let token = find(tokens.iter(), b"hunter2").unwrap();
            assert_eq!((&*token.sender.name, token.sender.quota, &*token.scopes), ("a", 7, &[Scope::Write][..]));
            assert!(find(tokens.iter(), b"hunter").is_none() && find(tokens.iter(), b"").is_none());
        }
        assert!(parse("# all revoked\n", 0).unwrap().is_empty());
    }

    #[test]
    fn labels_keep_their_spelling() {
        let tokens = parse(&format!("{ENTRY}labels = {{ Team = 'A b', 'k8s.ns' = 'c' }}"), 0).unwrap();
        assert_eq!(tokens[0].sender.team.text(), ",Team=A%20b,k8s.ns=c");
    }

    #[test]
    fn an_error_does_not_quote_the_file() {
        let check = |file: &str, expected: &str| {
            let message = parse(file, 0).err().unwrap().to_string();
            assert!(message.contains(expected) && !message.contains("hunter2"), "{message}");
        };
        check("hunter2\n", "line 1");
        check("a = \"hunter2\"\n", "[[tokens]]");
        check(&ENTRY.replace("[[tokens]]", "[tokens]"), "[[tokens]]");
        check(&ENTRY.replace("\"hunter2\"", "hunter2"), "line 3");
        check(&ENTRY.replace("\"write\"", "\"hunter2\""), "entry 1: scope");
        check(&ENTRY.replace("\"hunter2\"", "\"\""), "entry 1: the token");
        check(&ENTRY.replace("\"a\"", r#""hunter2 \u001b""#), "entry 1: name");
        check(&format!("{ENTRY}hunter2 = 1\n"), "entry 1: it has a key");
        check(&format!("{ENTRY}quota = -1\n"), "entry 1: quota");
        for labels in ["'hunter2'", "{}", "{ a = 1 }", "{ hunter2 = '' }", "{ a.b = 'hunter2' }", "{ __name__ = 'a' }"]
        {
            check(&format!("{ENTRY}labels = {labels}\n"), "entry 1: labels");
        }
        check(&ENTRY.repeat(2), "entries 1 and 2");
    }
}

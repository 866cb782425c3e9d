//! The few statements of InfluxQL with which clients set up a database before they write.

/// No client's handshake comes near these.
const MAX_QUERY_BYTES: usize = 64 << 10;
const MAX_STATEMENTS: usize = 32;

#[derive(Debug, PartialEq, Eq)]
pub enum Statement {
    ShowDatabases,
    /// A `WITH` clause makes a default policy too.
    CreateDatabase {
        database: String,
        policy: Option<String>,
    },
    /// Without `ON`, it is about the request's `db`.
    ShowPolicies {
        database: Option<String>,
    },
    /// `CREATE` or `ALTER RETENTION POLICY`.
    SetPolicy {
        database: String,
        policy: String,
        is_default: bool,
    },
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InfluxqlError {
    #[error("tidegate does not run InfluxQL: read points with GET /v1/query")]
    NotHandshake,
    #[error("the query has a quote or a comment that is not closed")]
    Unclosed,
    #[error("the query is over the limit of {MAX_QUERY_BYTES} bytes, or of {MAX_STATEMENTS} statements")]
    Large,
}

/// The policy that every database has.
pub const AUTOGEN: &str = "autogen";

#[derive(Debug, PartialEq)]
enum Token {
    /// A keyword, a number, a duration, or a name without quotes.
    Word(String),
    Quoted(String),
    Semicolon,
}

impl Token {
    fn is(&self, keyword: &str) -> bool {
        matches!(self, Self::Word(word) if word.eq_ignore_ascii_case(keyword))
    }

    fn name(&self) -> Option<String> {
        match self {
            Self::Word(name) | Self::Quoted(name) if !name.is_empty() => Some(name.clone()),
            _ => None,
        }
    }
}

pub fn parse(query: &str) -> Result<Vec<Statement>, InfluxqlError> {
    if query.len() > MAX_QUERY_BYTES {
        return Err(InfluxqlError::Large);
    }
    let tokens = tokenize(query)?;
    let statements = tokens.split(|token| *token == Token::Semicolon).filter(|tokens| !tokens.is_empty());
    if statements.clone().count() > MAX_STATEMENTS {
        return Err(InfluxqlError::Large);
    }
    statements.map(|tokens| read_statement(tokens).ok_or(InfluxqlError::NotHandshake)).collect()
}

/// What follows `keywords`, if `tokens` starts with them.
fn after<'a>(keywords: &[&str], tokens: &'a [Token]) -> Option<&'a [Token]> {
    let (start, rest) = tokens.split_at_checked(keywords.len())?;
    start.iter().zip(keywords).all(|(token, keyword)| token.is(keyword)).then_some(rest)
}

/// Durations and replication factors are passed over, because nothing here follows them.
fn read_statement(tokens: &[Token]) -> Option<Statement> {
    if after(&["show", "databases"], tokens).is_some() {
        return Some(Statement::ShowDatabases);
    }
    if let Some(rest) = after(&["show", "retention", "policies"], tokens) {
        let database = after(&["on"], rest).and_then(|rest| rest.first()?.name());
        return Some(Statement::ShowPolicies { database });
    }
    if let Some(rest) = after(&["create", "database"], tokens) {
        // Clients that were written before InfluxDB 1.0 still say this.
        let (database, options) = after(&["if", "not", "exists"], rest).unwrap_or(rest).split_first()?;
        let policy = after(&["with"], options).map(|options| {
            let named = options.iter().skip_while(|token| !token.is("name")).nth(1);
            named.and_then(Token::name).unwrap_or(AUTOGEN.into())
        });
        return Some(Statement::CreateDatabase { database: database.name()?, policy });
    }
    let rest = ["create", "alter"].into_iter().find_map(|verb| after(&[verb, "retention", "policy"], tokens))?;
    let (policy, rest) = rest.split_first()?;
    let (database, options) = after(&["on"], rest)?.split_first()?;
    let is_default = options.iter().any(|token| token.is("default"));
    Some(Statement::SetPolicy { database: database.name()?, policy: policy.name()?, is_default })
}

fn tokenize(query: &str) -> Result<Vec<Token>, InfluxqlError> {
    let mut tokens = Vec::new();
    let mut rest = query.trim_start();
    while let Some(first) = rest.chars().next() {
        if rest.starts_with("--") {
            rest = rest.split_once('\n').unwrap_or_default().1;
        } else if let Some(comment) = rest.strip_prefix("/*") {
            rest = comment.split_once("*/").ok_or(InfluxqlError::Unclosed)?.1;
        } else if first == ';' {
            tokens.push(Token::Semicolon);
            rest = &rest[1..];
        } else if first == '"' {
            let (name, after_name) = read_quoted(&rest[1..]).ok_or(InfluxqlError::Unclosed)?;
            tokens.push(Token::Quoted(name));
            rest = after_name;
        } else {
            let ends_word = |character: char| character.is_whitespace() || matches!(character, ';' | '"');
            let (word, after_word) = rest.split_at(rest.find(ends_word).unwrap_or(rest.len()));
            tokens.push(Token::Word(word.into()));
            rest = after_word;
        }
        rest = rest.trim_start();
    }
    Ok(tokens)
}

/// The name up to its closing quote, and what follows that.
fn read_quoted(text: &str) -> Option<(String, &str)> {
    let mut name = String::new();
    let mut characters = text.chars();
    loop {
        match characters.next()? {
            '"' => return Some((name, characters.as_str())),
            '\\' => name.push(characters.next().map(|escaped| if escaped == 'n' { '\n' } else { escaped })?),
            character => name.push(character),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{awkward_text, seeded};

    fn created(database: &str, policy: Option<&str>) -> Statement {
        Statement::CreateDatabase { database: database.into(), policy: policy.map(String::from) }
    }

    #[test]
    fn handshakes_are_read_as_clients_spell_them() {
        let check = |query, statement| assert_eq!(parse(query), Ok(vec![statement]), "{query}");
        let policy =
            |is_default| Statement::SetPolicy { database: "Farm".into(), policy: "default".into(), is_default };
        check(" show\tDatabases; -- all\n", Statement::ShowDatabases);
        check("CREATE DATABASE k6-runs", created("k6-runs", None));
        check("/* old */ create database if not exists\"a;b\"", created("a;b", None));
        check("CREATE DATABASE a WITH DURATION 3d", created("a", Some("autogen")));
        check("CREATE DATABASE a WITH DURATION 3d REPLICATION 1 NAME \"b\"", created("a", Some("b")));
        check("SHOW RETENTION POLICIES", Statement::ShowPolicies { database: None });
        check("SHOW RETENTION POLICIES on \"Farm\"", Statement::ShowPolicies { database: Some("Farm".into()) });
        check("CREATE RETENTION POLICY \"default\" ON Farm DURATION INF REPLICATION 1", policy(false));
        check("ALTER RETENTION POLICY \"default\" ON \"Farm\" SHARD DURATION 1h default", policy(true));
    }

    #[test]
    fn anything_else_refuses_the_whole_query() {
        for query in ["SHOW DATABASES; SELECT * FROM a", "DROP RETENTION POLICY a ON b", "CREATE DATABASE \"\""] {
            assert_eq!(parse(query), Err(InfluxqlError::NotHandshake), "{query}");
        }
        assert_eq!(parse("CREATE DATABASE \"a"), Err(InfluxqlError::Unclosed));
        assert_eq!(parse(&"SHOW DATABASES;".repeat(MAX_STATEMENTS + 1)), Err(InfluxqlError::Large));
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn any_name_survives_its_quotes(name in awkward_text()) {
            let quoted = name.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            prop_assert_eq!(parse(&format!("CREATE DATABASE \"{quoted}\"")), Ok(vec![created(&name, None)]));
        }

        #[test]
        fn any_query_is_survived(query in r#"(create |database |retention policy |on |with |name |"|\\|;|--|/\*|\*/|é|\n){0,12}"#) {
            _ = parse(&query);
        }
    }
}

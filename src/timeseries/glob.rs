//! The patterns of `SCAN MATCH`: `*`, `?`, `[a-c]`, `[^a]`, and `\` before a character that stands for itself.

use regex::Regex;

use super::error::Error;
use crate::model::limits;

pub struct Glob(Regex);

impl Glob {
    pub fn new(pattern: &str) -> Result<Self, Error> {
        let invalid = || Error::Redis("ERR invalid pattern");
        if pattern.len() > limits::NAME_BYTES {
            return Err(invalid());
        }
        let literal = |character: char| format!(r"\x{{{:x}}}", u32::from(character));
        let mut regex = String::from("(?s)^");
        let mut is_in_class = false;
        let mut characters = pattern.chars();
        while let Some(character) = characters.next() {
            regex += &match (character, is_in_class) {
                ('\\', _) => literal(characters.next().unwrap_or('\\')),
                ('*', false) => ".*".into(),
                ('?', false) => ".".into(),
                ('[', false) | (']', true) => {
                    is_in_class = !is_in_class;
                    character.into()
                }
                ('^' | '-', true) => character.into(),
                _ => literal(character),
            };
        }
        regex.push('$');
        Regex::new(&regex).map(Self).map_err(|_| invalid())
    }

    pub fn matches(&self, name: &str) -> bool {
        self.0.is_match(name)
    }
}

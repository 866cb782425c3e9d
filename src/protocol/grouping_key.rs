//! The labels in the path of a push to a Pushgateway: `job/backup/instance/db1`.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use percent_encoding::percent_decode_str;

use crate::model::labels::ExtraLabel;
use crate::model::{Invalid, excerpt, limits};

/// After a name, it says that the value is in base64. A path has no other way to hold a slash or an empty value.
const BASE64_SUFFIX: &str = "@base64";
/// It starts a name in which Prometheus's clients have escaped all but letters and digits.
const ESCAPED_PREFIX: &str = "U__";

#[derive(Debug, thiserror::Error)]
pub enum GroupingKeyError {
    #[error("it must start with /metrics/job/ and the job's name")]
    NoJob,
    #[error("label {0} has no value: write a value that is empty or has a slash as NAME@base64/VALUE")]
    NoValue(String),
    #[error("the value of label {0} is not URL-safe base64")]
    Base64(String),
    #[error("label {0} starts with __, which Prometheus reserves")]
    Reserved(String),
    #[error(transparent)]
    Invalid(#[from] Invalid),
}

/// `key` is what follows `/metrics/`, as it was sent. To Prometheus an empty label is no label, so those are left out.
pub fn parse(key: &str) -> Result<Vec<ExtraLabel>, GroupingKeyError> {
    let mut labels = Vec::new();
    let mut segments = key.strip_suffix('/').unwrap_or(key).split('/');
    while let Some(name) = segments.next() {
        let value = segments.next().ok_or_else(|| GroupingKeyError::NoValue(excerpt(name)))?;
        let (name, value) = read_label(name, value)?;
        if labels.is_empty() && (name != "job" || value.is_empty()) {
            return Err(GroupingKeyError::NoJob);
        }
        if !value.is_empty() {
            labels.push(ExtraLabel::new(&name, &value));
        }
    }
    Ok(labels)
}

fn read_label(name: &str, value: &str) -> Result<(String, String), GroupingKeyError> {
    let decode = |segment| percent_decode_str(segment).decode_utf8().map_err(|_| Invalid::Encoding);
    let name = decode(name)?;
    let value = decode(value)?;
    let (name, value) = match name.strip_suffix(BASE64_SUFFIX) {
        Some(name) => (name, decode_base64(name, &value)?),
        None => (&*name, value.into_owned()),
    };
    let name = unescape_name(name).unwrap_or_else(|| name.into());
    match name.len() {
        0 => Err(Invalid::EmptyName("label").into()),
        _ if name.starts_with("__") => Err(GroupingKeyError::Reserved(excerpt(&name))),
        1..=limits::NAME_BYTES => Ok((name, value)),
        _ => Err(Invalid::LongName("label").into()),
    }
}

fn decode_base64(name: &str, value: &str) -> Result<String, GroupingKeyError> {
    let bytes = URL_SAFE_NO_PAD.decode(value.trim_end_matches('='));
    let bytes = bytes.map_err(|_| GroupingKeyError::Base64(excerpt(name)))?;
    Ok(String::from_utf8(bytes).map_err(|_| Invalid::Encoding)?)
}

/// `U__k8s_2e_pod__name` is `k8s.pod_name`. `None` if `name` is not escaped in this way.
fn unescape_name(name: &str) -> Option<String> {
    let mut rest = name.strip_prefix(ESCAPED_PREFIX)?;
    let mut plain = String::new();
    while let Some((before, escape)) = rest.split_once('_') {
        let (digits, after) = escape.split_once('_')?;
        let character = if digits.is_empty() { '_' } else { char::from_u32(u32::from_str_radix(digits, 16).ok()?)? };
        plain.push_str(before);
        plain.push(character);
        rest = after;
    }
    Some(plain + rest)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{awkward_text, seeded};

    #[test]
    fn every_spelling_of_a_key_gives_the_same_labels() {
        let expected = [ExtraLabel::new("job", "a b+"), ExtraLabel::new("k.s_dir", "/srv")];
        for key in [
            "job/a%20b+/k.s_dir/%2Fsrv",
            "job@base64/YSBiKw/U__k_2e_s__dir@base64/L3Nydg==/",
            "job%40base64/YSBiKw%3D%3D/empty@base64/=/k.s_dir@base64/L3Nydg",
        ] {
            assert_eq!(parse(key).unwrap(), expected, "{key}");
        }
    }

    #[test]
    fn a_bad_key_is_explained() {
        for (key, cause) in [
            ("instance/a", "job's name"),
            ("job@base64/=", "job's name"),
            ("job/a/dir", "no value"),
            ("job/a//b", "name is empty"),
            ("job/a/dir@base64/a!", "base64"),
            ("job/a/__name__/b", "reserves"),
            ("job/%ff", "UTF-8"),
        ] {
            let error = parse(key).unwrap_err().to_string();
            assert!(error.contains(cause), "{key}: {error}");
        }
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn any_value_survives_base64(job in awkward_text()) {
            let key = format!("job@base64/{}", URL_SAFE_NO_PAD.encode(&job));
            prop_assert_eq!(parse(&key).unwrap(), [ExtraLabel::new("job", &job)]);
        }

        #[test]
        fn any_key_is_survived(key in "job/a/(/|@base64|U__|_|%|c3|d800|=|é){0,10}") {
            if let Ok(labels) = parse(&key) {
                prop_assert_eq!(&labels[0], &ExtraLabel::new("job", "a"));
            }
        }
    }
}

//! Where the archive is, and the clients that reach it.

use std::path::Component;
use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key, AwsCredential};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ClientConfigKey, ObjectStore, ObjectStoreExt, RetryConfig, StaticCredentialProvider};
use rustls::crypto::CryptoProvider;

use super::error::{ArchiveError, if_found};
use crate::access::crypto_provider;
use crate::config::{self, ArchiveUrl, ConfigError};

/// Reads give up early, so that a query still has time to answer from Redis alone.
const READ_TIMEOUTS: Timeouts = Timeouts { request: "10s", retry_within: Duration::from_secs(12) };
const WRITE_TIMEOUTS: Timeouts = Timeouts { request: "120s", retry_within: Duration::from_secs(250) };
const MAX_RETRIES: usize = 3;

/// How long to wait for S3.
struct Timeouts {
    request: &'static str,
    /// Counted from the start of the first try. It is longer than one request, or a slow failure would get no retry.
    retry_within: Duration,
}

/// A directory, or a prefix in an S3 bucket.
pub struct Backend {
    /// What error messages call the archive.
    pub name: String,
    pub root: Path,
    pub reads: Arc<dyn ObjectStore>,
    pub writes: WriteClient,
}

/// The client for writes, which differ too much between the backends to go through one trait.
pub enum WriteClient {
    Directory(LocalFileSystem),
    S3(AmazonS3),
}

impl Backend {
    pub fn new(url: &ArchiveUrl, settings: &config::Archive) -> Result<Self, ConfigError> {
        match url {
            ArchiveUrl::Directory(path) => Self::directory(path),
            ArchiveUrl::S3 { bucket, prefix } => Self::s3(bucket, prefix, settings),
        }
    }

    fn directory(path: &std::path::Path) -> Result<Self, ConfigError> {
        if path.components().any(|part| part == Component::ParentDir) {
            return Err(unusable("the path must not have .. in it"));
        }
        Ok(Self {
            name: format!("the folder {}", path.display()),
            root: Path::from_absolute_path(path).map_err(unusable)?,
            reads: Arc::new(LocalFileSystem::new()),
            writes: WriteClient::Directory(LocalFileSystem::new().with_fsync(true)),
        })
    }

    fn s3(bucket: &str, prefix: &str, settings: &config::Archive) -> Result<Self, ConfigError> {
        // The HTTP client uses the process's default provider. Installing one fails only if there is one already.
        _ = CryptoProvider::clone(&crypto_provider()).install_default();
        let builder = configure(AmazonS3Builder::from_env(), settings)?.with_bucket_name(bucket);
        Ok(Self {
            name: format!("s3://{bucket}/{prefix}"),
            root: Path::parse(prefix).map_err(unusable)?,
            reads: Arc::new(s3_client(builder.clone(), READ_TIMEOUTS)?),
            writes: WriteClient::S3(s3_client(builder, WRITE_TIMEOUTS)?),
        })
    }

    /// The client with the longer timeouts.
    pub fn patient(&self) -> &dyn ObjectStore {
        match &self.writes {
            WriteClient::Directory(directory) => directory,
            WriteClient::S3(client) => client,
        }
    }

    /// Deletes a file. It is no error if the file is gone already.
    pub async fn delete(&self, file: &Path) -> Result<(), ArchiveError> {
        if_found(self.patient().delete(file).await)?;
        Ok(())
    }
}

fn unusable(cause: impl ToString) -> ConfigError {
    ConfigError::value("archive.url", cause)
}

fn s3_client(builder: AmazonS3Builder, timeouts: Timeouts) -> Result<AmazonS3, ConfigError> {
    let retry =
        RetryConfig { max_retries: MAX_RETRIES, retry_timeout: timeouts.retry_within, ..RetryConfig::default() };
    let builder = builder.with_retry(retry).with_config(Key::Client(ClientConfigKey::Timeout), timeouts.request);
    builder.build().map_err(unusable)
}

/// Applies the settings, which override what `builder` has from the environment.
fn configure(builder: AmazonS3Builder, settings: &config::Archive) -> Result<AmazonS3Builder, ConfigError> {
    let builder = with_credentials(builder, settings)?;
    let builder = with_region(builder, settings)?;
    let builder = with_endpoint(builder, settings)?;
    // Not every server can delete in bulk.
    Ok(builder.with_disable_bulk_delete(true))
}

fn with_credentials(builder: AmazonS3Builder, settings: &config::Archive) -> Result<AmazonS3Builder, ConfigError> {
    if let Some((id, secret)) = settings.access_key_id.get().zip(settings.secret_access_key.get()) {
        let keys = AwsCredential { key_id: id.reveal().into(), secret_key: secret.reveal().into(), token: None };
        return Ok(builder.with_credentials(Arc::new(StaticCredentialProvider::new(keys))));
    }
    let has = |key| value_of(&builder, key).is_some();
    let has_keys = has(Key::AccessKeyId) && has(Key::SecretAccessKey);
    let has_web_identity = has(Key::WebIdentityTokenFile) && has(Key::RoleArn);
    if !has_keys && !has_web_identity && !settings.instance_metadata {
        // Without credentials the client would ask the metadata service, which the settings must allow.
        return Err(unusable(
            "S3 needs keys: set archive.access_key_id and archive.secret_access_key, \
             or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or archive.instance_metadata = true",
        ));
    }
    let builder = trim_and_check(builder, Key::AccessKeyId, "AWS_ACCESS_KEY_ID", u8::is_ascii_graphic)?;
    let builder = trim_and_check(builder, Key::SecretAccessKey, "AWS_SECRET_ACCESS_KEY", u8::is_ascii_graphic)?;
    trim_and_check(builder, Key::Token, "AWS_SESSION_TOKEN", u8::is_ascii_graphic)
}

fn with_region(builder: AmazonS3Builder, settings: &config::Archive) -> Result<AmazonS3Builder, ConfigError> {
    let from_environment = value_of(&builder, Key::Region).or(value_of(&builder, Key::DefaultRegion));
    let Some(region) = settings.region.get().cloned().or(from_environment) else { return Ok(builder) };
    let fits_a_host_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"._-".contains(byte);
    trim_and_check(builder.with_region(region), Key::Region, "archive.region or AWS_REGION", fits_a_host_name)
}

fn with_endpoint(builder: AmazonS3Builder, settings: &config::Archive) -> Result<AmazonS3Builder, ConfigError> {
    let from_environment = value_of(&builder, Key::S3Endpoint).or(value_of(&builder, Key::Endpoint));
    let config::Endpoint(url) = match (settings.endpoint.get(), from_environment) {
        (Some(endpoint), _) => endpoint.clone(),
        (None, Some(text)) => text.parse().map_err(|cause: &str| {
            ConfigError::value("archive.endpoint", format_args!("it comes from AWS_ENDPOINT_URL, and {cause}"))
        })?,
        (None, None) => return Ok(builder),
    };
    Ok(builder.with_allow_http(url.starts_with("http:")).with_config(Key::S3Endpoint, url))
}

/// An empty value counts as not set.
fn value_of(builder: &AmazonS3Builder, key: Key) -> Option<String> {
    builder.get_config_value(&key).filter(|value| !value.is_empty())
}

/// Trims a value, since one that came from a file often ends in a newline. Then checks its characters, since the client
/// panics on any that a header or URL cannot hold.
fn trim_and_check(
    builder: AmazonS3Builder,
    key: Key,
    name: &str,
    is_allowed: fn(&u8) -> bool,
) -> Result<AmazonS3Builder, ConfigError> {
    let Some(value) = builder.get_config_value(&key) else { return Ok(builder) };
    let value = value.trim();
    if !value.as_bytes().iter().all(is_allowed) {
        return Err(ConfigError::value(name, "it has a space, or another character that S3 does not take there"));
    }
    Ok(builder.with_config(key, value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_and_regions_lose_the_space_around_them_and_may_have_none_within() {
        for (key, read_as, name) in [
            (Key::AccessKeyId, Key::AccessKeyId, "AWS_ACCESS_KEY_ID"),
            (Key::SecretAccessKey, Key::SecretAccessKey, "AWS_SECRET_ACCESS_KEY"),
            (Key::Token, Key::Token, "AWS_SESSION_TOKEN"),
            (Key::Region, Key::Region, "AWS_REGION"),
            (Key::DefaultRegion, Key::Region, "AWS_REGION"),
        ] {
            let keys = AmazonS3Builder::new().with_access_key_id("a").with_secret_access_key("b");
            let with = |value| configure(keys.clone().with_config(key, value), &config::Archive::default());
            assert_eq!(with(" hunter-2\r\n").unwrap().get_config_value(&read_as).unwrap(), "hunter-2");
            let refusal = with("hunter\n2").unwrap_err().to_string();
            assert!(refusal.contains(name) && !refusal.contains("hunter"), "{refusal}");
        }
    }

    /// This test builds no client, so it never contacts the metadata service.
    #[test]
    fn without_keys_the_metadata_service_needs_a_setting() {
        let accepts = |environment: &[(Key, &str)], instance_metadata| {
            let with = |builder: AmazonS3Builder, (key, value): &(Key, &str)| builder.with_config(*key, *value);
            let settings = config::Archive { instance_metadata, ..Default::default() };
            configure(environment.iter().fold(AmazonS3Builder::new(), with), &settings).is_ok()
        };
        assert!(!accepts(&[], false) && accepts(&[], true));
        assert!(accepts(&[(Key::AccessKeyId, "a"), (Key::SecretAccessKey, "b")], false));
        assert!(accepts(&[(Key::WebIdentityTokenFile, "a"), (Key::RoleArn, "b")], false));
        assert!(!accepts(&[(Key::AccessKeyId, ""), (Key::SecretAccessKey, "")], false));
        assert!(!accepts(&[(Key::RoleArn, "b"), (Key::ContainerCredentialsRelativeUri, "/c")], false));
    }
}

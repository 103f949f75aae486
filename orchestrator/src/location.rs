//! The location of an object store: a folder, or a path in an S3 bucket.

use std::fmt;
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ClientConfigKey, Error, ObjectStore, ObjectStoreExt, PutMode, PutPayload, RetryConfig};
use reqwest::Url;
use serde::Deserialize;

use crate::error::BoxError;

/// Retries are few, so that the caller learns of an outage soon and can decide whether to keep trying.
const MAX_RETRIES: usize = 3;
const RETRY_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub enum Location {
    Folder(PathBuf),
    Bucket(Url),
}

#[derive(Debug, thiserror::Error)]
pub enum LocationError {
    #[error("cannot open {0}: {1}")]
    Open(String, #[source] BoxError),
    #[error("cannot use {0}: {1}")]
    Use(String, #[source] BoxError),
}

impl Location {
    /// A write is durable when it returns. The `AWS_*` variables give a bucket's endpoint, region and credentials.
    pub fn open(&self, timeout: Duration) -> Result<Arc<dyn ObjectStore>, LocationError> {
        self.try_open(timeout).map_err(|source| LocationError::Open(self.to_string(), source))
    }

    fn try_open(&self, timeout: Duration) -> Result<Arc<dyn ObjectStore>, BoxError> {
        Ok(match self {
            Self::Folder(folder) => {
                DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
                Arc::new(LocalFileSystem::new_with_prefix(folder)?.with_fsync(true))
            }
            Self::Bucket(url) => {
                let retry = RetryConfig {
                    max_retries: MAX_RETRIES,
                    retry_timeout: RETRY_TIMEOUT,
                    ..Default::default()
                };
                let bucket = AmazonS3Builder::from_env().with_url(url.as_str()).with_retry(retry);
                let timeout = humantime::format_duration(timeout).to_string();
                let bucket = bucket
                    .with_config(AmazonS3ConfigKey::Client(ClientConfigKey::Timeout), timeout)
                    .build()?;
                Arc::new(PrefixStore::new(bucket, Path::from_url_path(url.path())?))
            }
        })
    }
}

/// Creates an object, or returns false if it exists. Of writers that race, at most one gets true, and one whose
/// response was lost gets false.
pub async fn create(store: &dyn ObjectStore, path: &Path, content: PutPayload) -> object_store::Result<bool> {
    let mut retries = 0..MAX_RETRIES;
    loop {
        let Err(error) = store.put_opts(path, content.clone(), PutMode::Create.into()).await else {
            return Ok(true);
        };
        let is_transient = match error {
            // S3's 409 maps to this too, but it only means that another write is in progress, which may still fail.
            Error::AlreadyExists { .. } => match store.head(path).await {
                Err(Error::NotFound { .. }) => true,
                found => return found.map(|_| false),
            },
            // After refusing a write, a server may close the connection during the next. The client does not retry
            // that.
            _ => is_broken_connection(&error),
        };
        if !is_transient || retries.next().is_none() {
            return Err(error);
        }
    }
}

/// Deletes objects, and ignores those that do not exist.
pub async fn delete(store: &dyn ObjectStore, paths: Vec<Path>) -> object_store::Result<()> {
    let mut results = store.delete_stream(stream::iter(paths).map(Ok).boxed());
    while let Some(result) = results.next().await {
        if !matches!(result, Err(Error::NotFound { .. })) {
            result?;
        }
    }
    Ok(())
}

fn is_broken_connection(error: &(dyn std::error::Error + 'static)) -> bool {
    let mut causes = std::iter::successors(Some(error), |&error| error.source());
    let sending = causes.find_map(|cause| cause.downcast_ref::<reqwest::Error>());
    sending.is_some_and(|error| !error.is_connect() && !error.is_timeout())
}

impl TryFrom<String> for Location {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match Url::parse(&text) {
            Ok(url) if url.scheme() == "s3" && url.has_host() && !url.authority().contains('@') => {
                Ok(Self::Bucket(url))
            }
            _ if text.contains("://") || text.is_empty() => Err("must be a folder, or s3://BUCKET/PATH"),
            _ => Ok(Self::Folder(text.into())),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(folder) => folder.display().fmt(f),
            Self::Bucket(url) => url.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
    use tokio::net::TcpListener;

    use super::*;

    const RESET: u16 = 0;

    /// Writes to a mock bucket that responds with these statuses in order.
    async fn create_against(statuses: Vec<u16>) -> object_store::Result<bool> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let bucket = AmazonS3Builder::new()
            .with_endpoint(format!("http://{}", listener.local_addr().unwrap()))
            .with_allow_http(true)
            .with_bucket_name("runs")
            .with_access_key_id("test")
            .with_secret_access_key("test");
        tokio::spawn(async move {
            for status in statuses {
                let mut lines = BufReader::new(listener.accept().await.unwrap().0).lines();
                while lines.next_line().await.unwrap().is_some_and(|line| !line.is_empty()) {}
                let mut client = lines.into_inner().into_inner();
                if status == RESET {
                    client.set_zero_linger().unwrap();
                } else {
                    let head = "etag: 1\r\ncontent-length: 0\r\nconnection: close";
                    client
                        .write_all(format!("HTTP/1.1 {status} -\r\n{head}\r\n\r\n").as_bytes())
                        .await
                        .unwrap();
                }
            }
        });
        create(&bucket.build().unwrap(), &"a".into(), PutPayload::new()).await
    }

    #[tokio::test]
    async fn a_write_outlives_a_reset_and_a_conflict_that_leaves_no_object() {
        assert!(create_against(vec![RESET, 200]).await.unwrap());
        assert!(!create_against(vec![RESET, 412, 200]).await.unwrap());
        assert!(create_against(vec![409, 404, 200]).await.unwrap());
        let error = create_against([409, 404].repeat(MAX_RETRIES + 1)).await.unwrap_err();
        assert!(error.to_string().contains("409"), "{error}");
    }
}

//! Where backups are kept: a directory, or a bucket of S3, Google Cloud Storage or Azure.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::{DirBuilder, File};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::MicrosoftAzureBuilder;
use object_store::client::ClientConfigKey;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{MultipartUpload, ObjectStore, ObjectStoreExt, RetryConfig};
use quorate_runtime::encryption::Keyring;

use crate::catalog::Catalog;
use crate::copies::ObjectCopy;

/// A large object goes in parts, so that each request's time limit is for so many bytes.
const PART_BYTES: u64 = 8 << 20;
/// S3 takes 10,000.
const PARTS_MAX: u64 = 9000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ArchiveUrl {
    Directory(PathBuf),
    Bucket { scheme: String, bucket: String, prefix: Path },
}

impl FromStr for ArchiveUrl {
    type Err = String;

    /// The text is never repeated in an error, since it may hold a secret.
    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().split_once("://") {
            Some(("file", path)) if path.starts_with('/') => Ok(Self::Directory(path.into())),
            Some(("file", _)) => {
                Err("a directory needs its whole path, as in file:///var/backups/quorate".into())
            }
            Some((_, rest)) if rest.contains(['@', '?']) => {
                Err("credentials and options go in the environment, and not in the URL".into())
            }
            Some((scheme @ ("s3" | "gs" | "az"), rest)) => {
                let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
                if bucket.is_empty()
                    || !bucket.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
                {
                    return Err(format!(
                        "expected {scheme}://BUCKET/PREFIX; a server's address goes in the environment"
                    ));
                }
                let prefix = Path::parse(prefix).map_err(|error| error.to_string())?;
                Ok(Self::Bucket { scheme: scheme.into(), bucket: bucket.into(), prefix })
            }
            _ => Err("expected a URL that begins with file://, s3://, gs:// or az://".into()),
        }
    }
}

impl fmt::Display for ArchiveUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Directory(path) => write!(f, "file://{}", path.display()),
            Self::Bucket { scheme, bucket, prefix } => write!(f, "{scheme}://{bucket}/{prefix}"),
        }
    }
}

pub struct Archive {
    url: ArchiveUrl,
    store: Arc<dyn ObjectStore>,
    prefix: Path,
}

/// With the cause at the end of the chain, which says what a failed request ran into.
fn text(error: impl std::error::Error) -> String {
    let (mut text, root) =
        (error.to_string(), std::iter::successors(error.source(), |e| (*e).source()).last());
    if let Some(root) = root.map(ToString::to_string).filter(|root| !text.contains(root)) {
        text = format!("{text}: {root}");
    }
    text
}

impl Archive {
    /// It touches neither the disk nor the network. Credentials come from the provider's usual variables.
    pub fn open(url: &ArchiveUrl) -> Result<Self, String> {
        let (store, prefix): (Arc<dyn ObjectStore>, _) = match url {
            ArchiveUrl::Directory(path) => {
                let prefix = Path::from_absolute_path(path.components().collect::<PathBuf>())
                    .map_err(text)?;
                (Arc::new(LocalFileSystem::new().with_fsync(true)), prefix)
            }
            ArchiveUrl::Bucket { scheme, bucket, prefix } => {
                if *scheme == "s3" {
                    check_s3_endpoint(&AmazonS3Builder::from_env())?;
                }
                (bucket_at(scheme, bucket).map_err(text)?, prefix.clone())
            }
        };
        Ok(Self { url: url.clone(), store, prefix })
    }

    pub fn url(&self) -> &ArchiveUrl {
        &self.url
    }

    fn path(&self, history: &str, name: &str) -> Path {
        self.prefix.parts().chain(Path::from(format!("{history}/{name}")).parts()).collect()
    }

    /// By history. With none named, all that the URL has.
    pub async fn catalogs(
        &self,
        history: Option<&str>,
    ) -> Result<BTreeMap<String, Catalog>, String> {
        let mut catalogs = BTreeMap::new();
        self.list_into(&mut catalogs, history).await?;
        // A listing may miss both copies of an object that is being rewritten. The next one has the new.
        if catalogs.values().any(|catalog| catalog.keys().len() > 1) {
            self.list_into(&mut catalogs, history).await?;
        }
        catalogs.retain(|_, catalog| catalog.last_saved().is_some());
        Ok(catalogs)
    }

    async fn list_into(
        &self,
        catalogs: &mut BTreeMap<String, Catalog>,
        history: Option<&str>,
    ) -> Result<(), String> {
        let mut objects = self.store.list(Some(&self.path(history.unwrap_or_default(), "")));
        while let Some(object) = objects.try_next().await.map_err(text)? {
            let within: Path =
                object.location.prefix_match(&self.prefix).into_iter().flatten().collect();
            if let Some((history, name)) = within.as_ref().split_once('/') {
                catalogs.entry(history.to_owned()).or_default().add(name);
            }
        }
        Ok(())
    }

    /// Runs `read` on the listed copy's name, or on that of the copy which has replaced it since.
    pub async fn with_copy<T>(
        &self,
        (history, object): (&str, &str),
        listed: ObjectCopy,
        keys: &Keyring,
        read: impl AsyncFn(&str) -> Result<T, String>,
    ) -> Result<(ObjectCopy, T), String> {
        let error = match read(&listed.stored_name(object)).await {
            Ok(found) => return Ok((listed, found)),
            Err(error) => error,
        };
        for copy in keys.ids().map(Some).chain([None]).map(|key| listed.next(key)) {
            let name = copy.stored_name(object);
            match self.store.head(&self.path(history, &name)).await {
                Ok(_) => return Ok((copy, read(&name).await?)),
                Err(object_store::Error::NotFound { .. }) => {}
                Err(_) => break,
            }
        }
        Err(error)
    }

    /// Backups hold every secret, so a history's directory is for its owner alone. The URL's own is never
    /// made: if it is missing, a volume is probably not mounted.
    pub(crate) fn prepare(&self, history: &str) -> Result<(), String> {
        let ArchiveUrl::Directory(path) = &self.url else { return Ok(()) };
        match DirBuilder::new().mode(0o700).create(path.join(history)) {
            Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => Ok(()),
            made => made
                .and_then(|()| File::open(path)?.sync_all())
                .map_err(|error| format!("{}: {error}", path.display())),
        }
    }

    pub(crate) async fn put(
        &self,
        history: &str,
        name: &str,
        bytes: Vec<u8>,
    ) -> Result<(), String> {
        self.store.put(&self.path(history, name), bytes.into()).await.map(drop).map_err(text)
    }

    /// The object appears whole, or not at all.
    pub(crate) async fn upload(&self, history: &str, name: &str, file: File) -> Result<(), String> {
        let length = file.metadata().map_err(text)?.len();
        let part_bytes = PART_BYTES.max(length.div_ceil(PARTS_MAX));
        let read = |offset: u64| {
            let mut part = vec![0; part_bytes.min(length - offset) as usize];
            file.read_exact_at(&mut part, offset).map(|()| part).map_err(text)
        };
        if length <= part_bytes {
            return self.put(history, name, read(0)?).await;
        }
        let mut upload = self.store.put_multipart(&self.path(history, name)).await.map_err(text)?;
        let send = async |upload: &mut Box<dyn MultipartUpload>| {
            for offset in (0..length).step_by(part_bytes as usize) {
                upload.put_part(read(offset)?.into()).await.map_err(text)?;
            }
            upload.complete().await.map(drop).map_err(text)
        };
        let sent = send(&mut upload).await;
        if sent.is_err() {
            // The first error is the one to report.
            let _ = upload.abort().await;
        }
        sent
    }

    pub async fn get(&self, history: &str, name: &str) -> Result<Bytes, String> {
        self.store.get(&self.path(history, name)).await.map_err(text)?.bytes().await.map_err(text)
    }

    /// `progress` is told the bytes so far and the object's size.
    pub async fn download(
        &self,
        (history, name): (&str, &str),
        out: &mut dyn Write,
        progress: impl Fn(u64, u64),
    ) -> Result<(), String> {
        let path = self.path(history, name);
        let length = self.store.head(&path).await.map_err(text)?.size;
        for offset in (0..length).step_by(PART_BYTES as usize) {
            progress(offset, length);
            let part = self.store.get_range(&path, offset..length.min(offset + PART_BYTES)).await;
            out.write_all(&part.map_err(text)?).map_err(text)?;
        }
        Ok(())
    }

    pub(crate) async fn delete(&self, history: &str, names: &[String]) -> Result<(), String> {
        let paths = Vec::from_iter(names.iter().map(|name| Ok(self.path(history, name))));
        let mut outcomes = self.store.delete_stream(stream::iter(paths).boxed());
        while let Some(outcome) = outcomes.next().await {
            match outcome {
                Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(text(error)),
            }
        }
        Ok(())
    }
}

/// The library's own errors come with the first request, and name no variable.
fn check_s3_endpoint(settings: &AmazonS3Builder) -> Result<(), &'static str> {
    let allows_http =
        settings.get_config_value(&AmazonS3ConfigKey::Client(ClientConfigKey::AllowHttp));
    let Some(endpoint) = settings.get_config_value(&AmazonS3ConfigKey::Endpoint) else {
        return Ok(());
    };
    match endpoint.to_lowercase().split_once("://") {
        Some(("http", _)) if allows_http.is_none_or(|allows| allows == "false") => {
            Err("AWS_ENDPOINT has no TLS; set AWS_ALLOW_HTTP=true to accept that")
        }
        Some(("http" | "https", _)) => Ok(()),
        _ => Err("AWS_ENDPOINT must begin with https:// or http://"),
    }
}

fn bucket_at(scheme: &str, bucket: &str) -> object_store::Result<Arc<dyn ObjectStore>> {
    // The archiver tries again by itself, and somebody waits for a command.
    let retry = RetryConfig {
        max_retries: 3,
        retry_timeout: Duration::from_secs(30),
        ..Default::default()
    };
    Ok(match scheme {
        "s3" => Arc::new(
            AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retry).build()?,
        ),
        "gs" => Arc::new(
            GoogleCloudStorageBuilder::from_env()
                .with_bucket_name(bucket)
                .with_retry(retry)
                .build()?,
        ),
        _ => Arc::new(
            MicrosoftAzureBuilder::from_env()
                .with_container_name(bucket)
                .with_retry(retry)
                .build()?,
        ),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endpoint_that_cannot_work_is_refused_by_its_variable() {
        let check = |endpoint: &str, allows_http| {
            check_s3_endpoint(
                &AmazonS3Builder::new().with_endpoint(endpoint).with_allow_http(allows_http),
            )
        };
        assert!(check("http://127.0.0.1:1", false).unwrap_err().contains("AWS_ALLOW_HTTP"));
        assert!(check("127.0.0.1:1", true).unwrap_err().contains("must begin with"));
        assert_eq!(
            [check("http://127.0.0.1:1", true), check("https://127.0.0.1:1", false)],
            [Ok(()); 2]
        );
    }

    #[test]
    fn a_url_is_read_as_people_write_it_or_refused_without_being_repeated() {
        let read = |text: &str| text.parse::<ArchiveUrl>().map(|url| url.to_string());
        assert_eq!(read("s3://b/etcd/prod/").unwrap(), "s3://b/etcd/prod");
        assert_eq!(read(" gs://b").unwrap(), "gs://b/");
        assert_eq!(read("file:///var/my backups").unwrap(), "file:///var/my backups");
        for (text, advice) in [
            ("/var/backups", "begins with file://"),
            ("file://backups", "whole path"),
            ("s3://key:secret@b", "environment"),
            ("s3://minio:9000/b", "server's address"),
            ("https://secret.example/b", "begins with file://"),
        ] {
            let error = read(text).unwrap_err();
            assert!(error.contains(advice) && !error.contains("secret"), "{error}");
        }
    }
}

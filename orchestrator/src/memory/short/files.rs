//! Sessions in the data folder, one file each, so that ending one leaves none of its bytes in any other file.
//!
//! A file is `XX/SCOPE-NAME`, where both names are hashed. It has a line of [`FileHeader`] and then the session's JSON.
//! Whoever changes a folder `XX` locks it, so that several processes can share the sessions.

use std::fs::{self, DirBuilder, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use orkas_core::run::{Millis, Scope, hash_of};
use serde::{Deserialize, Serialize};

use super::SessionKey;
use super::store::{ReadResult, SessionStore, Stamped};
use crate::error::FileError;
use crate::memory::{Result, blocking, storage};

pub const FOLDER: &str = "sessions";
const VERSION: &str = "v1";
/// A session is written to this file and then renamed. The next removal or sweep deletes one that a crash left.
const PENDING: &str = "pending";
const HASH_CHARS: usize = 32;

#[derive(Serialize, Deserialize)]
struct FileHeader {
    scope: Option<Scope>,
    name: String,
    stamp: u64,
    until: Millis,
}

#[derive(Clone)]
pub struct Files {
    root: PathBuf,
    pub clock: fn() -> Millis,
}

impl Files {
    /// Nothing is created until a session is.
    pub fn under(data: &Path) -> Self {
        Self { root: data.join(FOLDER).join(VERSION), clock: crate::clock::now }
    }

    /// Removes the expired sessions, and returns the scope of each live one.
    pub async fn sweep(&self) -> Result<Vec<Scope>> {
        let (root, now) = (self.root.clone(), (self.clock)());
        self.work(move || {
            let mut scopes = Vec::new();
            for folder in unless_missing(fs::read_dir(root))?.into_iter().flatten() {
                scopes.extend(
                    remove_expired(&folder?.path(), "", now)?.into_iter().filter_map(|header| header.scope),
                );
            }
            Ok(scopes)
        })
        .await
    }

    fn folder(&self, scope: &Scope) -> PathBuf {
        self.root.join(&hashed(scope.as_str())[..2])
    }

    fn path(&self, (scope, name): &SessionKey) -> PathBuf {
        self.folder(scope).join(format!("{}-{}", hashed(scope.as_str()), hashed(name)))
    }

    async fn work<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let done = blocking(|| Ok(work())).await?;
        done.map_err(FileError::at(&self.root)).map_err(storage)
    }
}

#[async_trait]
impl SessionStore for Files {
    async fn read(&self, key: &SessionKey, known: Option<u64>) -> Result<ReadResult> {
        let (path, now) = (self.path(key), (self.clock)());
        self.work(move || {
            let Some((FileHeader { stamp, until, .. }, mut rest)) = open(&path, now)? else {
                return Ok(ReadResult::Missing);
            };
            if known == Some(stamp) {
                return Ok(ReadResult::Unchanged);
            }
            let mut json = Vec::new();
            rest.read_to_end(&mut json)?;
            Ok(ReadResult::Changed(Stamped { stamp, json, ttl: Duration::from_millis(until - now) }))
        })
        .await
    }

    /// The write is durable on return.
    async fn swap(&self, key: &SessionKey, seen: Option<u64>, new: Stamped) -> Result<bool> {
        let Stamped { stamp, json, ttl } = new;
        let (folder, path, now) = (self.folder(&key.0), self.path(key), (self.clock)());
        let header = FileHeader {
            scope: Some(key.0.clone()),
            name: key.1.clone(),
            stamp,
            until: now + ttl.as_millis() as Millis,
        };
        self.work(move || {
            create_durably(&folder)?;
            let Some(locked) = lock(&folder)? else { return Ok(false) };
            if open(&path, now)?.map(|(header, _)| header.stamp) != seen {
                return Ok(false);
            }
            let mut file = File::create(folder.join(PENDING))?;
            file.write_all(&[&serde_json::to_vec(&header)?, b"\n".as_slice(), &json].concat())?;
            file.sync_all()?;
            fs::rename(folder.join(PENDING), path)?;
            locked.sync_all().map(|()| true)
        })
        .await
    }

    async fn remove(&self, key: &SessionKey) -> Result<()> {
        let (folder, path) = (self.folder(&key.0), self.path(key));
        self.work(move || {
            let Some(locked) = lock(&folder)? else { return Ok(()) };
            unless_missing(fs::remove_file(path))?;
            unless_missing(fs::remove_file(folder.join(PENDING)))?;
            locked.sync_all()
        })
        .await
    }

    /// Lists the scope's live sessions. Its expired and damaged files are removed, since they could not be forgotten by
    /// name.
    async fn names(&self, scope: &Scope) -> Result<Vec<String>> {
        let (folder, prefix, now) = (self.folder(scope), hashed(scope.as_str()), (self.clock)());
        let live = self.work(move || remove_expired(&folder, &prefix, now)).await?;
        Ok(live.into_iter().map(|header| header.name).collect())
    }

    async fn scopes_under(&self, scope: &Scope) -> Result<Vec<Scope>> {
        Ok(self.sweep().await?.into_iter().filter(|other| other.is_under(scope)).collect())
    }
}

/// Returns `None` if the session is missing, has expired or has a damaged header.
fn open(path: &Path, now: Millis) -> io::Result<Option<(FileHeader, BufReader<File>)>> {
    let Some(file) = unless_missing(File::open(path))? else { return Ok(None) };
    let (mut rest, mut line) = (BufReader::with_capacity(1024, file), Vec::new());
    rest.read_until(b'\n', &mut line)?;
    let header = serde_json::from_slice::<FileHeader>(&line).ok();
    Ok(header.filter(|header| header.until > now).map(|header| (header, rest)))
}

/// Returns the headers of the live sessions whose files start with `prefix`, and removes the other such files.
fn remove_expired(folder: &Path, prefix: &str, now: Millis) -> io::Result<Vec<FileHeader>> {
    let Some(_locked) = lock(folder)? else { return Ok(Vec::new()) };
    unless_missing(fs::remove_file(folder.join(PENDING)))?;
    let mut live = Vec::new();
    for file in fs::read_dir(folder)? {
        let file = file?;
        if file.file_name().as_encoded_bytes().starts_with(prefix.as_bytes()) {
            match open(&file.path(), now)? {
                Some((header, _)) => live.push(header),
                None => fs::remove_file(file.path())?,
            }
        }
    }
    Ok(live)
}

fn lock(folder: &Path) -> io::Result<Option<File>> {
    unless_missing(File::open(folder))?.map(|folder| folder.lock().map(|()| folder)).transpose()
}

fn create_durably(folder: &Path) -> io::Result<()> {
    if folder.exists() {
        return Ok(());
    }
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    // The parents are synced up to the data folder.
    let parents = folder.ancestors().skip(1).take(3);
    parents.filter(|parent| parent.exists()).try_for_each(|parent| File::open(parent)?.sync_all())
}

fn hashed(name: &str) -> String {
    hash_of(name)[..HASH_CHARS].to_owned()
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

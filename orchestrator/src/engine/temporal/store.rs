//! The engine's objects, which all replicas share. None is ever overwritten.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{Error, ObjectMeta, ObjectStore, ObjectStoreExt};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::wire::{Id, Mail};
use crate::clock::now;
use crate::engine::values::{ValueError, parse, split};
use crate::engine::{EngineError, storage};
use crate::location::{self, Location};

/// Holds the format's version.
const ROOT: &str = "temporal/v1";
pub const TASK_QUEUE: &str = "task-queue";
pub const TRANSFERS_AT_ONCE: usize = 16;
const LOOK_AGAIN: Duration = Duration::from_millis(50);

type Result<T> = std::result::Result<T, EngineError>;

/// What Temporal carries by reference. It is deleted once a journal has what came of it.
#[derive(Clone, Copy)]
pub enum Parcel {
    Message,
    Order,
    /// The call was about to be sent.
    Begun,
    Outcome,
}

impl Parcel {
    pub fn path(self, id: &str) -> Path {
        let kind = match self {
            Self::Message => "message",
            Self::Order => "order",
            Self::Begun => "begun",
            Self::Outcome => "outcome",
        };
        Path::from_iter(["parcels", &format!("{id}.{kind}")])
    }

    /// In the order in which they are deleted.
    pub fn of_call(id: &str) -> Vec<Path> {
        [Self::Order, Self::Outcome, Self::Begun].map(|kind| kind.path(id)).to_vec()
    }

    /// Those that are spent once the mail has been heard.
    pub fn of_mail(mail: &Mail) -> Vec<Path> {
        match mail {
            Mail::Request(id) | Mail::Letter(id) => vec![Self::Message.path(id)],
            Mail::Outcome(id) => Self::of_call(id),
            Mail::Cancel(_) => Vec::new(),
        }
    }
}

pub fn fresh_id() -> Id {
    uuid::Uuid::now_v7().simple().to_string()
}

#[derive(Clone)]
pub struct Store {
    objects: Arc<dyn ObjectStore>,
    /// `None` for a bucket.
    folder: Option<PathBuf>,
}

impl Store {
    pub fn new(objects: Arc<dyn ObjectStore>, place: &Location) -> Self {
        let folder = if let Location::Folder(folder) = place { Some(folder.join(ROOT)) } else { None };
        Self { objects: Arc::new(PrefixStore::new(objects, ROOT)), folder }
    }

    /// The first replica names it. So only replicas that share a store share work, whatever they are told.
    pub async fn task_queue(&self) -> Result<String> {
        let (path, name) = (TASK_QUEUE.into(), format!("orkas-{:012x}", fastrand::u64(..1 << 48)));
        self.create(&path, name.clone()).await?;
        if self.create(&path, name).await? {
            return Err(storage("the store overwrites objects; it must honour If-None-Match"));
        }
        let name = self.get(&path).await?.ok_or_else(|| storage("the store lost an object"))?;
        String::from_utf8(name.into()).map_err(storage)
    }

    /// False if the path is taken.
    pub async fn create(&self, path: &Path, content: String) -> Result<bool> {
        location::create(&self.objects, path, content.into()).await.map_err(storage)
    }

    pub async fn get(&self, path: &Path) -> Result<Option<Bytes>> {
        found(async { self.objects.get(path).await?.bytes().await }.await)
    }

    pub async fn has(&self, path: &Path) -> Result<bool> {
        Ok(self.head(path).await?.is_some())
    }

    pub async fn head(&self, path: &Path) -> Result<Option<ObjectMeta>> {
        found(self.objects.head(path).await)
    }

    pub async fn age(&self, path: &Path) -> Result<Option<Duration>> {
        let written =
            self.head(path).await?.map(|object| object.last_modified.timestamp_millis().unsigned_abs());
        Ok(written.map(|at| Duration::from_millis(now().saturating_sub(at))))
    }

    /// Deletes it once it is `stale`, since whoever wrote it has then died.
    pub async fn wait_until_gone(&self, path: &Path, stale: Duration) -> Result<()> {
        while let Some(age) = self.age(path).await? {
            if age > stale {
                return self.delete(vec![path.clone()]).await;
            }
            tokio::time::sleep(LOOK_AGAIN).await;
        }
        Ok(())
    }

    pub async fn delete(&self, paths: Vec<Path>) -> Result<()> {
        // A run, a value and a label each have a folder, which would stay behind empty.
        let nested = paths.iter().filter(|path| path.parts().count() > 2);
        let folders: BTreeSet<PathBuf> = nested
            .filter_map(|path| Some(self.folder.as_ref()?.join(path.as_ref()).parent()?.to_owned()))
            .collect();
        location::delete(&*self.objects, paths).await.map_err(storage)?;
        for folder in folders {
            tokio::fs::remove_dir(folder).await.ok();
        }
        Ok(())
    }

    pub async fn is_empty(&self, folder: &Path) -> Result<bool> {
        Ok(self.objects.list(Some(folder)).try_next().await.map_err(storage)?.is_none())
    }

    /// All that lies under a folder, in order.
    pub async fn paths(&self, folder: &Path) -> Result<Vec<Path>> {
        let listing = self.objects.list(Some(folder)).map_ok(|object| object.location);
        let mut paths: Vec<Path> = listing.try_collect().await.map_err(storage)?;
        paths.sort_unstable();
        Ok(paths)
    }

    /// False if it has gone out already.
    pub async fn send(&self, kind: Parcel, id: &str, content: &(impl Serialize + Sync)) -> Result<bool> {
        self.create(&kind.path(id), bundle(content)?).await
    }

    pub async fn open<T: DeserializeOwned>(&self, kind: Parcel, id: &str) -> Result<Option<T>> {
        Self::parse(self.get(&kind.path(id)).await?)
    }

    /// The content of a parcel that has been fetched.
    pub fn parse<T: DeserializeOwned>(parcel: Option<Bytes>) -> Result<Option<T>> {
        Ok(parcel.map(|bytes| unbundle(&bytes)).transpose()?)
    }

    /// In order, and stops at a failure. What stays behind only takes up room.
    pub async fn sweep(&self, paths: Vec<Path>) {
        for path in paths {
            if found(self.objects.delete(&path).await).is_err() {
                return;
            }
        }
    }

    /// The names in a folder that sort after `after`, in order.
    pub async fn names(&self, folder: &Path, after: &str) -> Result<BoxStream<'static, Result<String>>> {
        let listing = match after {
            "" => self.objects.list(Some(folder)),
            _ => self.objects.list_with_offset(Some(folder), &folder.clone().join(after)),
        };
        let names = listing.map_ok(|object| object.location.filename().unwrap_or_default().to_owned());
        // A bucket lists in order.
        if self.folder.is_none() {
            return Ok(names.map_err(storage).boxed());
        }
        let mut names: Vec<_> = names.try_collect().await.map_err(storage)?;
        names.sort_unstable();
        Ok(stream::iter(names).map(Ok).boxed())
    }
}

/// A parcel keeps its large parts with it, so that they go when it does.
pub fn bundle(content: &impl Serialize) -> Result<String> {
    split(content).and_then(|bundle| serde_json::to_string(&bundle)).map_err(storage)
}

fn unbundle<T: DeserializeOwned>(bytes: &[u8]) -> std::result::Result<T, ValueError> {
    let (text, parts): (String, HashMap<String, String>) = serde_json::from_slice(bytes)?;
    let (mut content, mut missing) = parse(&text, "")?;
    while let Some((at, hash)) = missing.pop() {
        let (place, part) =
            content.pointer_mut(&at).zip(parts.get(&hash)).ok_or(ValueError::Damaged(hash))?;
        let (part, inner) = parse(part, &at)?;
        *place = part;
        missing.extend(inner);
    }
    Ok(orkas_core::number::from_value(content)?)
}

fn found<T>(answer: object_store::Result<T>) -> Result<Option<T>> {
    match answer {
        Ok(answer) => Ok(Some(answer)),
        Err(Error::NotFound { .. }) => Ok(None),
        Err(error) => Err(storage(error)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_parcel_that_is_large_and_too_deep_for_the_parser_comes_back() {
        let content = (0..250).fold(json!("x".repeat(50_000)), |inner, _| json!({"a/b": inner}));
        assert_eq!(unbundle::<Value>(bundle(&content).unwrap().as_bytes()).unwrap(), content);
    }
}

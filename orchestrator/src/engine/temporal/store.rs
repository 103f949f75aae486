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

use super::error::TemporalError;
use super::wire::{Delivery, PayloadId};
use crate::clock::now;
use crate::engine::Result;
pub use crate::engine::values::MAX_TRANSFERS;
use crate::engine::values::{ValueError, parse, split};
use crate::location::{self, Location};

/// The path includes the format's version.
const ROOT: &str = "temporal/v1";
pub const TASK_QUEUE: &str = "task-queue";
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// The kinds of object that Temporal refers to by id. Each is deleted once a journal has recorded its result.
#[derive(Clone, Copy)]
pub enum PayloadKind {
    Message,
    Request,
    /// Marks that a call was about to be sent.
    Started,
    Outcome,
}

impl PayloadKind {
    pub fn path(self, id: &str) -> Path {
        let kind = match self {
            Self::Message => "message",
            Self::Request => "order",
            Self::Started => "begun",
            Self::Outcome => "outcome",
        };
        Path::from_iter(["parcels", &format!("{id}.{kind}")])
    }

    /// Returns a call's payloads, in the order in which they must be deleted.
    pub fn of_call(id: &str) -> Vec<Path> {
        [Self::Request, Self::Outcome, Self::Started].map(|kind| kind.path(id)).to_vec()
    }

    /// Returns the payloads that are no longer needed once the delivery has been handled.
    pub fn of_delivery(delivery: &Delivery) -> Vec<Path> {
        match delivery {
            Delivery::Request(id) | Delivery::Message(id) => vec![Self::Message.path(id)],
            Delivery::Outcome(id) => Self::of_call(id),
            Delivery::Cancel(_) => Vec::new(),
        }
    }
}

pub fn new_payload_id() -> PayloadId {
    uuid::Uuid::now_v7().simple().to_string()
}

#[derive(Clone)]
pub struct ReplicaStore {
    objects: Arc<dyn ObjectStore>,
    /// This is `None` for a bucket.
    folder: Option<PathBuf>,
}

impl ReplicaStore {
    pub fn new(objects: Arc<dyn ObjectStore>, location: &Location) -> Self {
        let folder = if let Location::Folder(folder) = location { Some(folder.join(ROOT)) } else { None };
        Self { objects: Arc::new(PrefixStore::new(objects, ROOT)), folder }
    }

    /// The first replica stores a random name, so only replicas that share a store share a task queue.
    pub async fn task_queue(&self) -> Result<String> {
        let (path, name) = (TASK_QUEUE.into(), format!("orkas-{:012x}", fastrand::u64(..1 << 48)));
        self.create(&path, name.clone()).await?;
        if self.create(&path, name).await? {
            return Err(TemporalError::StoreOverwrites.into());
        }
        let name = self.get(&path).await?.ok_or(TemporalError::StoreLost)?;
        Ok(String::from_utf8_lossy(&name).into_owned())
    }

    /// Returns false if the object already exists.
    pub async fn create(&self, path: &Path, content: String) -> Result<bool> {
        Ok(location::create(&self.objects, path, content.into()).await?)
    }

    pub async fn create_all(&self, objects: Vec<(Path, String)>) -> Result<()> {
        let create = |(path, content)| async move { self.create(&path, content).await.map(drop) };
        stream::iter(objects).map(Ok).try_for_each_concurrent(MAX_TRANSFERS, create).await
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

    /// Waits until an object is gone. One that is older than `stale` is deleted, since its writer must have died.
    pub async fn wait_until_gone(&self, path: &Path, stale: Duration) -> Result<()> {
        while let Some(age) = self.age(path).await? {
            if age > stale {
                return self.delete(vec![path.clone()]).await;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }

    pub async fn delete(&self, paths: Vec<Path>) -> Result<()> {
        // A run, a value and a label each have a folder, which would stay behind empty.
        let nested = paths.iter().filter(|path| path.parts().count() > 2);
        let folders: BTreeSet<PathBuf> = nested
            .filter_map(|path| Some(self.folder.as_ref()?.join(path.as_ref()).parent()?.to_owned()))
            .collect();
        location::delete(&*self.objects, paths).await?;
        for folder in folders {
            tokio::fs::remove_dir(folder).await.ok();
        }
        Ok(())
    }

    pub async fn is_empty(&self, folder: &Path) -> Result<bool> {
        Ok(self.objects.list(Some(folder)).try_next().await?.is_none())
    }

    /// Lists everything under a folder, in order.
    pub async fn paths(&self, folder: &Path) -> Result<Vec<Path>> {
        let listing = self.objects.list(Some(folder)).map_ok(|object| object.location);
        let mut paths: Vec<Path> = listing.try_collect().await?;
        paths.sort_unstable();
        Ok(paths)
    }

    /// Returns false if the payload already exists.
    pub async fn send(&self, kind: PayloadKind, id: &str, content: &(impl Serialize + Sync)) -> Result<bool> {
        self.create(&kind.path(id), encode(content)?).await
    }

    pub async fn open<T: DeserializeOwned>(&self, kind: PayloadKind, id: &str) -> Result<Option<T>> {
        Self::parse(self.get(&kind.path(id)).await?)
    }

    pub fn parse<T: DeserializeOwned>(payload: Option<Bytes>) -> Result<Option<T>> {
        Ok(payload.map(|bytes| decode(&bytes)).transpose()?)
    }

    /// Deletes objects in order, and stops silently at the first error. What is left behind only wastes space.
    pub async fn delete_quietly(&self, paths: Vec<Path>) {
        for path in paths {
            if found(self.objects.delete(&path).await).is_err() {
                return;
            }
        }
    }

    /// Lists the names in a folder that sort after `after`, in order.
    pub async fn names(&self, folder: &Path, after: &str) -> Result<BoxStream<'static, Result<String>>> {
        let listing = match after {
            "" => self.objects.list(Some(folder)),
            _ => self.objects.list_with_offset(Some(folder), &folder.clone().join(after)),
        };
        let names = listing.map_ok(|object| object.location.filename().unwrap_or_default().to_owned());
        // A bucket lists in order.
        if self.folder.is_none() {
            return Ok(names.err_into().boxed());
        }
        let mut names: Vec<_> = names.try_collect().await?;
        names.sort_unstable();
        Ok(stream::iter(names).map(Ok).boxed())
    }
}

/// Encodes a payload together with its large parts, so that they are deleted with it.
pub fn encode(content: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string(&split(content)?)?)
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> std::result::Result<T, ValueError> {
    let (text, parts): (String, HashMap<String, String>) = serde_json::from_slice(bytes)?;
    let (mut content, mut missing) = parse(&text, "")?;
    while let Some((at, hash)) = missing.pop() {
        let (slot, part) = content.pointer_mut(&at).zip(parts.get(&hash)).ok_or(ValueError::Damaged(hash))?;
        let (part, inner) = parse(part, &at)?;
        *slot = part;
        missing.extend(inner);
    }
    Ok(orkas_core::number::from_value(content)?)
}

fn found<T>(answer: object_store::Result<T>) -> Result<Option<T>> {
    match answer {
        Ok(answer) => Ok(Some(answer)),
        Err(Error::NotFound { .. }) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_payload_that_is_large_and_too_deep_for_the_parser_comes_back() {
        let content = (0..250).fold(json!("x".repeat(50_000)), |inner, _| json!({"a/b": inner}));
        assert_eq!(decode::<Value>(encode(&content).unwrap().as_bytes()).unwrap(), content);
    }
}

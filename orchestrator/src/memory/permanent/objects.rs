//! The objects of permanent memory, in a folder or a bucket. Only an erasure overwrites one.
//!
//! `log/N.json` is the Nth change, `texts/ID.txt` a text, and `index/N.json` a page of changes in one object.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use object_store::path::Path;
use object_store::{Error, ObjectStore, ObjectStoreExt};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::location::{self, Location};
use crate::memory::{MemoryStorageError, Result, storage};

/// This prefix is the format's version.
const ROOT: &str = "v1";
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub enum ObjectName<'a> {
    Change(usize),
    Page(usize),
    Text(&'a str),
}

pub struct Objects {
    store: Arc<dyn ObjectStore>,
}

impl Objects {
    pub fn open(location: &Location) -> Result<Self> {
        Ok(Self { store: location.open(REQUEST_TIMEOUT).map_err(storage)? })
    }

    /// This lists the bucket, because a `get` cannot tell a missing bucket from an empty one.
    pub async fn probe(&self) -> Result<()> {
        let listing = self.store.list_with_delimiter(Some(&Path::from(ROOT))).await;
        listing.map(drop).map_err(|error| storage(MemoryStorageError::Unreadable(error)))
    }

    /// Returns false if the object exists with other content. The same content means that a write was retried.
    pub async fn create(&self, name: ObjectName<'_>, content: Vec<u8>) -> Result<bool> {
        let content = Bytes::from(content);
        let is_new =
            location::create(&self.store, &self.path(name), content.clone().into()).await.map_err(storage)?;
        Ok(is_new || self.get(name).await? == Some(content))
    }

    pub async fn create_json(&self, name: ObjectName<'_>, value: &impl Serialize) -> Result<bool> {
        self.create(name, serde_json::to_vec(value).map_err(storage)?).await
    }

    pub async fn replace_json(&self, name: ObjectName<'_>, value: &impl Serialize) -> Result<()> {
        let content = serde_json::to_vec(value).map_err(storage)?;
        self.store.put(&self.path(name), content.into()).await.map(drop).map_err(storage)
    }

    pub async fn get(&self, name: ObjectName<'_>) -> Result<Option<Bytes>> {
        match async { self.store.get(&self.path(name)).await?.bytes().await }.await {
            Ok(content) => Ok(Some(content)),
            Err(Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(storage(error)),
        }
    }

    pub async fn get_json<T: DeserializeOwned>(&self, name: ObjectName<'_>) -> Result<Option<T>> {
        let damaged =
            |source| storage(MemoryStorageError::Damaged { what: self.path(name).to_string(), source });
        self.get(name).await?.map(|json| serde_json::from_slice(&json).map_err(damaged)).transpose()
    }

    pub async fn delete(&self, name: ObjectName<'_>) -> Result<()> {
        match self.store.delete(&self.path(name)).await {
            Ok(()) | Err(Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(storage(error)),
        }
    }

    fn path(&self, name: ObjectName<'_>) -> Path {
        let (folder, file) = match name {
            ObjectName::Change(position) => ("log", format!("{position:010}.json")),
            ObjectName::Page(number) => ("index", format!("{number:010}.json")),
            ObjectName::Text(id) => ("texts", format!("{id}.txt")),
        };
        Path::from_iter([ROOT, folder, &file])
    }
}

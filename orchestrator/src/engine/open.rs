//! Opens the engine and the object store that the configuration chooses.

use std::error::Error;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use object_store::ObjectStore;

use super::journal::{JournalEngine, VALUES};
use super::{Engine, Observer};
use crate::config::RunsConfig;
use crate::effect::Effects;
use crate::location::{Location, LocationError};

const TRANSFER_TIMEOUT: Duration = Duration::from_secs(30);

/// Opens the store of large values inside a data folder.
pub fn open_folder_store(data: &Path) -> Result<Arc<dyn ObjectStore>, LocationError> {
    Location::Folder(data.join(VALUES)).open(TRANSFER_TIMEOUT)
}

pub fn open_store(config: &RunsConfig, data: &Path) -> Result<Arc<dyn ObjectStore>, LocationError> {
    location(config, data).open(TRANSFER_TIMEOUT)
}

fn location(config: &RunsConfig, data: &Path) -> Location {
    config.store.clone().unwrap_or_else(|| Location::Folder(data.join(VALUES)))
}

/// Open runs resume at once.
pub async fn open(
    config: &RunsConfig,
    data: &Path,
    effects: Arc<Effects>,
    observer: Observer,
) -> Result<Arc<dyn Engine>, Box<dyn Error>> {
    let (location, objects) = (location(config, data), open_store(config, data)?);
    // Otherwise a wrong bucket or key would show only when a run first stored a large value.
    if let Location::Bucket(_) = location {
        objects
            .list_with_delimiter(None)
            .await
            .map_err(|error| LocationError::Use(location.to_string(), error.into()))?;
    }
    match &config.temporal {
        None => Ok(Arc::new(JournalEngine::open(data, objects, effects, observer).await?)),
        #[cfg(feature = "temporal")]
        Some(config) => Ok(Arc::new(
            super::temporal::TemporalEngine::open(config, &location, objects, effects, observer).await?,
        )),
        #[cfg(not(feature = "temporal"))]
        Some(_) => Err(super::RunStorageError::NoTemporal.into()),
    }
}

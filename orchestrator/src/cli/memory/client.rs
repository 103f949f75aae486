//! Reaches memory through the daemon or, if none runs on this machine, directly in the data folder.

use std::sync::Arc;

use orkas_core::run::Scope;
use reqwest::Method;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::cli::CliResult;
use crate::cli::config_flags::{ConfigFlags, GatewayFlag};
use crate::cli::daemon::{DaemonClient, UnreachableError};
use crate::config::Config;
use crate::memory::amend::{Correction, ForgetPreview, ForgetRequest, Forgotten};
use crate::memory::browse::{ItemDetail, ItemPage, ItemQuery, MAX_PAGE_SIZE, ScopePage};
use crate::memory::transfer::{Batch, ImportCounts};
use crate::memory::{Hit, Item, Memory, Query};
use crate::service::forget_scope_offline;

#[derive(clap::Args)]
pub struct MemoryFlags {
    #[command(flatten)]
    daemon: DaemonClient,
    #[command(flatten)]
    config_flags: ConfigFlags,
    #[command(flatten)]
    gateway: GatewayFlag,
}

pub enum MemoryClient {
    Daemon(DaemonClient),
    /// The configuration says where the folder's runs are.
    Folder(Arc<Memory>, Box<Config>),
}

impl MemoryFlags {
    /// Only an import may create a new memory. Otherwise a wrong folder would look as if everything was forgotten.
    pub async fn find(self, may_create: bool) -> CliResult<MemoryClient> {
        let absent = match self.daemon.get::<Value>(&["memory"], &[("limit", 1)]).await {
            Err(error) if error.is::<UnreachableError>() && self.daemon.is_on_this_machine() => error,
            _ => return Ok(MemoryClient::Daemon(self.daemon)),
        };
        let config = self.config_flags.load()?;
        let data = &config.server.data;
        let needs_folder = config.memory.postgres.is_none() || config.memory.permanent.is_none();
        if needs_folder && !may_create && !data.exists() {
            return Err(format!("{absent}. Nor is there a folder {}; give --data", data.display()).into());
        }
        match &config.memory.postgres {
            Some(_) => eprintln!("note: no daemon answers, so this uses PostgreSQL"),
            None => eprintln!("note: no daemon answers, so this uses {}", data.display()),
        }
        let memory = Memory::open(&config.memory, data, &self.gateway.client(&config.gateway)?)?;
        Ok(MemoryClient::Folder(memory, Box::new(config)))
    }
}

impl MemoryClient {
    pub async fn scopes(&self, after: Option<&Scope>) -> CliResult<ScopePage> {
        match self {
            Self::Daemon(daemon) => {
                let query =
                    [("after", after.map(Scope::to_string)), ("limit", Some(MAX_PAGE_SIZE.to_string()))];
                daemon.get(&["memory"], &query).await
            }
            Self::Folder(memory, _) => Ok(memory.scopes(after, MAX_PAGE_SIZE).await?),
        }
    }

    pub async fn search(&self, scope: &Scope, query: &Query) -> CliResult<Vec<Hit>> {
        match self {
            Self::Daemon(daemon) => {
                let mut found: Value = post(daemon, scope, &["search"], query).await?;
                Ok(serde_json::from_value(found.get_mut("results").map(Value::take).unwrap_or_default())?)
            }
            Self::Folder(memory, _) => Ok(memory.search(scope, query).await?),
        }
    }

    pub async fn list(&self, scope: &Scope, listing: ItemQuery) -> CliResult<ItemPage> {
        match self {
            Self::Daemon(daemon) => daemon.get(&["memory", scope.as_str(), "items"], &listing).await,
            Self::Folder(memory, _) => Ok(memory.list(scope, listing).await?),
        }
    }

    pub async fn detail(&self, scope: &Scope, id: &str) -> CliResult<ItemDetail> {
        match self {
            Self::Daemon(daemon) => daemon.get(&["memory", scope.as_str(), "items", id], &()).await,
            Self::Folder(memory, _) => Ok(memory.detail(scope, id).await?),
        }
    }

    pub async fn correct(&self, scope: &Scope, id: &str, correction: Correction) -> CliResult<Item> {
        match self {
            Self::Daemon(daemon) => post(daemon, scope, &["items", id, "correct"], &correction).await,
            Self::Folder(memory, _) => Ok(memory.correct(scope, id, correction).await?),
        }
    }

    pub async fn preview_forget(
        &self,
        scope: &Scope,
        forgetting: &ForgetRequest,
    ) -> CliResult<ForgetPreview> {
        match self {
            Self::Daemon(daemon) => post(daemon, scope, &["forget", "preview"], forgetting).await,
            Self::Folder(memory, _) => Ok(memory.preview_forget(scope, forgetting).await?),
        }
    }

    pub async fn forget(&self, scope: &Scope, forgetting: ForgetRequest) -> CliResult<Forgotten> {
        match self {
            Self::Daemon(daemon) => post(daemon, scope, &["forget"], &forgetting).await,
            Self::Folder(memory, _) => Ok(memory.forget(scope, forgetting).await?),
        }
    }

    pub async fn forget_scope(&self, scope: &Scope) -> CliResult<Forgotten> {
        match self {
            Self::Daemon(daemon) => {
                daemon.send(daemon.request(Method::DELETE, &["memory", scope.as_str()])?).await
            }
            Self::Folder(_, config) if config.runs.temporal.is_some() => {
                Err("the scope's runs are on Temporal, where only a daemon can erase them; start one, or give --url".into())
            }
            Self::Folder(memory, config) => {
                Ok(forget_scope_offline(config, memory, scope).await?)
            }
        }
    }

    pub async fn import_batch(&self, scope: &Scope, batch: Batch) -> CliResult<ImportCounts> {
        match self {
            Self::Daemon(daemon) => post(daemon, scope, &["items"], &batch).await,
            Self::Folder(memory, _) => Ok(memory.import_batch(scope, batch).await?),
        }
    }
}

async fn post<T: DeserializeOwned>(
    daemon: &DaemonClient,
    scope: &Scope,
    rest: &[&str],
    body: &impl Serialize,
) -> CliResult<T> {
    let path = [&["memory", scope.as_str()], rest].concat();
    daemon.send(daemon.request(Method::POST, &path)?.json(body)).await
}

//! `orkas.yaml`, and the flows that it names.

mod active;
mod flows;
mod runs;
mod startup;
mod tokens;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub use active::{ActiveConfig, SharedConfig};
pub use flows::read_flow;
use orkas_core::flow::{AgentRegistry, Library, Planner};
use orkas_core::run::{Agent, Grant};
pub use orkas_shared::config::is_yaml_or_json as is_flow_file;
use orkas_shared::config::{ConfigError, FileReader, Source};
pub use runs::*;
use serde::Deserialize;
pub use startup::StartupSettings;

use crate::access::Tokens;
use crate::memory::MemoryConfig;
use crate::tool::{McpConfig, Registry, ToolsConfig};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ConfigDocument {
    server: DaemonConfig,
    runs: RunsConfig,
    gateway: GatewayConfig,
    tools: ToolsConfig,
    mcp: McpConfig,
    flows: Vec<PathBuf>,
    memory: MemoryConfig,
    agents: BTreeMap<String, Agent>,
    grant: tokens::GrantConfig,
    planner: Planner,
    tokens: Vec<tokens::TokenConfig>,
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DaemonConfig {
    pub listen: SocketAddr,
    pub data: PathBuf,
    pub max_body_bytes: NonZeroUsize,
    /// How long a stop waits for open chats and calls in flight.
    #[serde(with = "humantime_serde")]
    pub shutdown_timeout: Duration,
}

impl Default for DaemonConfig {
    fn default() -> Self {
        const MAX_BODY_BYTES: NonZeroUsize = NonZeroUsize::new(16 << 20).unwrap();
        Self {
            listen: ([127, 0, 0, 1], 6742).into(),
            data: "orkas-state".into(),
            max_body_bytes: MAX_BODY_BYTES,
            shutdown_timeout: Duration::from_secs(15),
        }
    }
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GatewayConfig {
    pub url: String,
    pub key: Option<String>,
    pub admin_url: Option<String>,
    pub admin_token: Option<String>,
}

impl Default for GatewayConfig {
    fn default() -> Self {
        Self { url: "http://127.0.0.1:6740/v1".to_owned(), key: None, admin_url: None, admin_token: None }
    }
}

pub struct Config {
    pub server: DaemonConfig,
    pub runs: RunsConfig,
    pub gateway: GatewayConfig,
    pub tools: ToolsConfig,
    pub mcp: McpConfig,
    pub flows: Arc<Library>,
    pub memory: MemoryConfig,
    /// The grant of `orkas run`, of callers without a token, and of tokens without one of their own.
    pub grant: Grant,
    pub planner: Planner,
    pub tokens: Tokens,
    pub startup: StartupSettings,
}

impl Config {
    pub fn load(path: Option<&Path>) -> Result<Self, ConfigError> {
        Self::load_with(path, &mut FileReader::default())
    }

    pub fn load_with(path: Option<&Path>, files: &mut FileReader) -> Result<Self, ConfigError> {
        let source = read(path, files)?.expand(|name| std::env::var(name).ok(), files)?;
        let file: ConfigDocument = source.deserialize()?;
        Registry::check(&file.tools, &file.mcp).map_err(|error| source.error_at(&error.key, error.cause))?;
        file.memory.check(&source)?;
        file.planner.check().map_err(|error| error.locate(&source))?;
        file.runs.check(&source)?;
        let grant = file.grant.over(&Grant::default());
        let folder = path.and_then(Path::parent).unwrap_or(Path::new(""));
        let mut flows = flows::load(&source, folder, &file.flows, files)?;
        let tokens = tokens::load(&source, file.tokens, &grant)?;
        let startup = StartupSettings::of(source.tree());
        flows.agents = AgentRegistry::new(source, file.agents)?;
        Ok(Self {
            flows: Arc::new(flows),
            tokens,
            startup,
            planner: file.planner,
            server: file.server,
            runs: file.runs,
            gateway: file.gateway,
            tools: file.tools,
            mcp: file.mcp,
            memory: file.memory,
            grant,
        })
    }

    /// Reads the file without expanding any `${NAME}`.
    pub fn as_written(path: Option<&Path>) -> Result<Source, ConfigError> {
        read(path, &mut FileReader::default())
    }

    /// Reads only `server.data`, so that commands which inspect runs need none of the secrets that the file names.
    pub fn data_folder(path: Option<&Path>) -> Result<PathBuf, ConfigError> {
        let files = &mut FileReader::default();
        let source = read(path, files)?;
        let Some(data) = source.tree()["server"].get("data") else { return Ok(DaemonConfig::default().data) };
        let only = Source::of_tree(source.file(), serde_json::json!({"server": {"data": data}}));
        Ok(only.expand(|name| std::env::var(name).ok(), files)?.deserialize::<ConfigDocument>()?.server.data)
    }
}

fn read(path: Option<&Path>, files: &mut FileReader) -> Result<Source, ConfigError> {
    match path {
        Some(path) => Source::parse(&path.display().to_string(), &files.document(path)?),
        None => Ok(Source::of_tree("the configuration", serde_json::Value::Null)),
    }
}

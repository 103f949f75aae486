//! The errors of the service, grouped as the API reports them.

use orkas_core::error::CheckError;
use orkas_core::run::{GrantError, RunId, Scope};
use orkas_shared::config::ConfigError;

use crate::access::Role;
use crate::engine::EngineError;
use crate::engine::snapshot::SnapshotError;
use crate::enum_name::enum_name;
use crate::memory::MemoryError;

pub type Result<T, E = ServiceError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum ServiceError {
    #[error(transparent)]
    Forbidden(#[from] AccessError),
    #[error("{}", .0.iter().map(ConfigError::to_string).collect::<Vec<_>>().join("\n"))]
    InvalidFlow(Vec<ConfigError>),
    #[error(transparent)]
    Invalid(#[from] RequestError),
    #[error(transparent)]
    Conflict(#[from] RunConflictError),
    #[error("this idempotency key was used with another request")]
    KeyReused,
    #[error(transparent)]
    Engine(#[from] EngineError),
    #[error(transparent)]
    Memory(#[from] MemoryError),
}

/// Each `String` is the caller's name.
#[derive(Debug, thiserror::Error)]
pub enum AccessError {
    #[error("this needs the {} role, which {caller:?} lacks", enum_name(.role))]
    MissingRole { role: Role, caller: String },
    #[error("this needs access to all scopes, and {0:?} has only some")]
    Scoped(String),
    #[error("run {0} has a wider grant than {1:?}")]
    WiderGrant(RunId, String),
    #[error("run {0} lies outside the scopes of {1:?}")]
    OutsideScopes(RunId, String),
    #[error("only runs send this signal")]
    InternalSignal,
    #[error(transparent)]
    Grant(GrantError),
}

#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error("give one of `flow` (an object or a name), `yaml`, `agent` and `goal`")]
    AmbiguousWork,
    #[error("`planner` needs `goal`, and neither can be combined with a flow or an agent")]
    MisplacedGoal,
    #[error("`file` names the text in `yaml`, and needs `yaml`")]
    FileWithoutYaml,
    #[error("memory.{0}: {1}")]
    Memory(&'static str, #[source] CheckError),
    #[error("there is no flow {name:?}{suggestion}")]
    UnknownFlow { name: String, suggestion: String },
    #[error("the flow could not be checked: {0}")]
    CheckPanicked(#[source] tokio::task::JoinError),
    #[error(transparent)]
    Spec(CheckError),
    #[error("after must be a page's `next`, whose run still exists; list from the start")]
    StaleCursor,
    #[error("this snapshot cannot be imported: {0}")]
    Snapshot(#[source] SnapshotError),
    #[error("the run uses tool {0:?}, which this daemon lacks")]
    MissingTool(String),
}

#[derive(Debug, thiserror::Error)]
pub enum RunConflictError {
    #[error("{short} matches both run {} and run {}; give the whole id", .runs[0], .runs[1])]
    AmbiguousId { short: RunId, runs: [RunId; 2] },
    #[error("run {0} started this one, and holds its result; delete that run instead")]
    DeleteChild(RunId),
    #[error("run {0} started this one, and moves with it")]
    ExportChild(RunId),
    #[error("run {0} has not ended; cancel it first")]
    NotEnded(RunId),
    #[error("run {0} already exists here with a different history")]
    Diverged(RunId),
    #[error("new runs keep starting in {0}; stop what starts them, and forget it again")]
    ScopeInUse(Scope),
}

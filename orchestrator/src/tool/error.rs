//! The errors of a tool call, which decide whether a retry is safe.

use std::process::ExitStatus;
use std::time::Duration;

use orkas_core::run::RunErrorKind;
use reqwest::StatusCode;
use rmcp::model::{ErrorCode, ErrorData};

use super::schema::ValidationError;
use crate::error::{BoxError, root_cause};

#[derive(Debug, thiserror::Error)]
pub enum ToolError {
    #[error("bad arguments: {0}")]
    InvalidArguments(#[source] ValidationError),
    #[error("the argument {name:?} {problem}")]
    UnusableArgument { name: String, problem: &'static str },
    #[error("cannot set up HTTP: {}", root_cause(*.0))]
    HttpSetup(&'static reqwest::Error),
    #[error("{}: {}", request_stage(.0), root_cause(.0))]
    Request(#[source] reqwest::Error),
    #[error("it answered {status}{}", after_colon(.body))]
    Status { status: StatusCode, body: String },
    #[error("cannot start {program}: {source}")]
    Start { program: String, source: std::io::Error },
    #[error("it ended with {status}{}", after_colon(.output))]
    Exited { status: ExitStatus, output: String },
    #[error("cannot read its reply: {0}")]
    Io(#[from] std::io::Error),
    #[error("MCP server {server:?} is down: {outage}")]
    ServerDown { server: String, outage: String },
    /// The MCP server no longer knows the session, so it rejected the call without running it.
    #[error("the session has expired{}", after_colon(.reply))]
    SessionExpired { reply: String },
    #[error("it answered {reply}")]
    Rejected { reply: String },
    #[error("{} ({})", .0.message, .0.code.0)]
    Rpc(ErrorData),
    /// An MCP tool ran and then reported an error, so it may have done part of its work.
    #[error("{message}")]
    Reported { message: String },
    #[error("the connection closed")]
    ConnectionClosed,
    #[error("the connection broke: {}", root_cause(&**.0))]
    ConnectionBroke(#[source] BoxError),
    /// The tool did its work, but its output cannot be used.
    #[error(transparent)]
    Output(#[from] OutputError),
    #[error("no answer within {}", humantime::format_duration(*.0))]
    TimedOut(Duration),
    #[error("an earlier call was cut short")]
    Interrupted,
}

#[derive(Debug, thiserror::Error)]
pub enum OutputError {
    #[error("its output is over {max_bytes} bytes (output.max_bytes)")]
    TooLarge { max_bytes: usize },
    #[error("its answer is over {max_bytes} bytes, far past output.max_bytes")]
    MessageTooLarge { max_bytes: usize },
    #[error("its output is not UTF-8: {0}")]
    NotUtf8(#[from] std::str::Utf8Error),
    #[error("its output is not JSON ({0}); for text, set output.format to text")]
    NotJson(#[from] serde_json::Error),
    #[error("its output does not match its schema: {0}")]
    Mismatch(#[from] ValidationError),
}

impl ToolError {
    pub fn argument(name: &str, problem: &'static str) -> Self {
        Self::UnusableArgument { name: name.to_owned(), problem }
    }

    /// A tool is `repeatable` if it only reads, or is idempotent.
    pub fn kind(&self, repeatable: bool) -> RunErrorKind {
        use RunErrorKind::{Failed, Refused, TimedOut, Unavailable, Uncertain};
        let if_repeatable = |kind| if repeatable { kind } else { Uncertain };
        match self {
            Self::InvalidArguments(_) | Self::UnusableArgument { .. } => Refused,
            Self::Request(error) if error.is_builder() => Refused,
            Self::Request(error) if error.is_connect() => Unavailable,
            Self::HttpSetup(_) | Self::ServerDown { .. } | Self::SessionExpired { .. } => Unavailable,
            Self::Status { status, .. } => match status.as_u16() {
                408 | 429 => Unavailable,
                // A form answers with these when it has accepted the request.
                302 | 303 => if_repeatable(Failed),
                // Any of these may come after the work was done: Envoy answers 503 when its server hangs up.
                500.. => if_repeatable(Unavailable),
                _ => Failed,
            },
            // The client library also uses this code for a reply that a new session cut off.
            Self::Rpc(error) if error.code == ErrorCode::INTERNAL_ERROR => if_repeatable(Unavailable),
            Self::Exited { status, .. } if status.code().is_none() => if_repeatable(Unavailable),
            Self::Start { .. } | Self::Rejected { .. } | Self::Rpc(_) => Failed,
            Self::Exited { .. } | Self::Reported { .. } => Failed,
            Self::Request(_) | Self::Io(_) | Self::Interrupted => if_repeatable(Unavailable),
            Self::ConnectionClosed | Self::ConnectionBroke(_) => if_repeatable(Unavailable),
            Self::Output(_) => if_repeatable(Failed),
            Self::TimedOut(_) => if_repeatable(TimedOut),
        }
    }

    /// Whether the tool ran and then failed, so that it may have done part of its work.
    pub fn has_run(&self) -> bool {
        matches!(self, Self::Reported { .. })
            || matches!(self, Self::Exited { status, .. } if status.code().is_some())
    }
}

fn request_stage(error: &reqwest::Error) -> &'static str {
    match (error.is_builder(), error.is_connect()) {
        (true, _) => "cannot make the request",
        (_, true) => "cannot connect",
        _ => "the connection broke",
    }
}

fn after_colon(text: &str) -> String {
    if text.trim().is_empty() { String::new() } else { format!(": {}", text.trim()) }
}

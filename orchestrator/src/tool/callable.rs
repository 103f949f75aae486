//! One tool: its checks and limits, around whatever carries its calls.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use orkas_core::run::{Domain, Json, RunError, RunErrorKind, ToolInfo};
use orkas_shared::config::did_you_mean;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::ToolCall;
use super::command::Command;
use super::config::{Format, Settings, SetupError, ToolConfig};
use super::fault::Fault;
use super::http::Endpoint;
use super::mcp::Remote;
use super::output::{Output, Reply};
use super::pattern::Pattern;
use super::schema::Schema;
use super::secret::Secrets;

pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const DEFAULT_DOMAIN: Domain = Domain::BusinessWrite;

/// What an engine that spreads calls over processes must know of a tool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub timeout: Duration,
    pub max_concurrency: Option<NonZeroU32>,
    /// It only reads, or is idempotent, so a call that was cut short can be made again.
    pub repeatable: bool,
}

pub struct Tool {
    pub info: ToolInfo,
    pub limits: Limits,
    pub slots: Option<Arc<Semaphore>>,
    parameters: Schema,
    output: Output,
    transport: Transport,
}

pub enum Transport {
    Http(Endpoint),
    Command(Command),
    Mcp(Remote),
}

impl Tool {
    pub fn configured(name: &str, config: &ToolConfig) -> Result<Self, SetupError> {
        super::braces::check_tool(config)?;
        let settings = config.settings();
        let transport = match (&config.http, &config.command) {
            (Some(http), None) => {
                Endpoint::new(http).map(Transport::Http).map_err(|error| error.under("http"))?
            }
            (None, Some(command)) => {
                Command::new(command).map(Transport::Command).map_err(|error| error.under("command"))?
            }
            _ => return Err(SetupError::at("", "a tool has either `http` or `command`")),
        };
        let parameters = config.parameters.clone().unwrap_or_else(|| json!({"type": "object"}));
        if parameters["type"] != "object" {
            return Err(SetupError::at("parameters", "must be a JSON Schema with `type: object`"));
        }
        if let Some(known) = parameters["properties"].as_object()
            && let Some(wrong) = transport.placeholders().find(|name| !known.contains_key(*name))
        {
            let hint = did_you_mean(wrong, known.keys().map(String::as_str));
            return Err(SetupError::at("", format!("{wrong:?} is not among the tool's parameters{hint}")));
        }
        Self::new(name, &config.description, parameters, &settings, transport)
    }

    pub fn new(
        name: &str,
        description: &str,
        parameters: Value,
        settings: &Settings,
        transport: Transport,
    ) -> Result<Self, SetupError> {
        let domain = settings.domain.unwrap_or(DEFAULT_DOMAIN);
        let limits = Limits {
            timeout: positive("timeout", settings.timeout, DEFAULT_TIMEOUT)?,
            max_concurrency: settings.max_concurrency,
            repeatable: domain == Domain::ReadOnly || settings.idempotent == Some(true),
        };
        let usual = if matches!(transport, Transport::Http(_)) { Format::Json } else { Format::Text };
        Ok(Self {
            parameters: Schema::compile(&parameters).map_err(|cause| SetupError::at("parameters", cause))?,
            output: Output::new(&settings.output, usual)?,
            slots: limits.max_concurrency.map(|most| Arc::new(Semaphore::new(most.get() as usize))),
            info: ToolInfo {
                name: name.to_owned(),
                description: description.to_owned(),
                parameters: parameters.into(),
                domain,
                timeout: limits.timeout,
            },
            limits,
            transport,
        })
    }

    pub fn is_command(&self) -> bool {
        matches!(self.transport, Transport::Command(_))
    }

    pub async fn call(&self, call: &ToolCall<'_>) -> Result<Json, RunError> {
        self.attempt(call).await.map(Json::new).map_err(|fault| {
            failure(&self.info.name, &fault, self.limits.repeatable, self.transport.secrets())
        })
    }

    async fn attempt(&self, call: &ToolCall<'_>) -> Result<Value, Fault> {
        if call.again && !self.limits.repeatable {
            return Err(Fault::Interrupted);
        }
        self.parameters
            .check(call.args)
            .map_err(|cause| Fault::Refused(format!("bad arguments: {cause}")))?;
        let _slot = match &self.slots {
            Some(slots) => slots.acquire().await.ok(),
            None => None,
        };
        call.in_flight.set(true);
        let reply = self.send(call, call.timeout.unwrap_or(self.limits.timeout)).await?;
        self.output.read(reply, call.in_flight).await
    }

    async fn send(&self, call: &ToolCall<'_>, timeout: Duration) -> Result<Reply, Fault> {
        match &self.transport {
            Transport::Http(endpoint) => {
                within(timeout, endpoint.call(call, &self.output, self.limits.repeatable, timeout)).await
            }
            Transport::Command(command) => within(timeout, command.call(call, &self.output)).await,
            Transport::Mcp(remote) => remote.call(call, &self.output, timeout).await,
        }
    }
}

impl Transport {
    fn secrets(&self) -> &Secrets {
        match self {
            Self::Http(endpoint) => &endpoint.secrets,
            Self::Command(command) => &command.secrets,
            Self::Mcp(remote) => &remote.link.secrets,
        }
    }

    fn placeholders(&self) -> Box<dyn Iterator<Item = &str> + '_> {
        match self {
            Self::Http(endpoint) => Box::new(endpoint.url.names()),
            Self::Command(command) => Box::new(command.patterns().flat_map(Pattern::names)),
            Self::Mcp(_) => Box::new(std::iter::empty()),
        }
    }
}

pub fn failure(tool: &str, fault: &Fault, repeatable: bool, secrets: &Secrets) -> RunError {
    let kind = fault.kind(repeatable);
    let may_have_written = !repeatable && matches!(fault, Fault::RanAndFailed(_));
    let doubt = match kind {
        RunErrorKind::Uncertain => "; it may have acted, and is not idempotent",
        _ if may_have_written => "; it is not retried, because it may have acted and is not idempotent",
        _ => "",
    };
    let cause = format!("tool {tool:?}: {}{doubt}", secrets.conceal(&fault.to_string()));
    RunError { may_have_written, ..RunError::new(kind, cause) }
}

async fn within<T>(timeout: Duration, call: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
    tokio::time::timeout(timeout, call).await.unwrap_or(Err(Fault::TimedOut(timeout)))
}

pub fn positive(key: &str, given: Option<Duration>, default: Duration) -> Result<Duration, SetupError> {
    match given {
        Some(Duration::ZERO) => Err(SetupError::at(key, "must be more than zero")),
        _ => Ok(given.unwrap_or(default)),
    }
}

//! One tool: its validation and limits, around the transport that carries its calls.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use orkas_core::run::{Domain, Json, RunError, RunErrorKind, ToolInfo};
use orkas_shared::config::did_you_mean;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::ToolCall;
use super::command::CommandTool;
use super::config::{Format, SetupError, ToolConfig, ToolSettings};
use super::error::ToolError;
use super::http::Endpoint;
use super::mcp::McpTool;
use super::output::{OutputParser, RawOutput};
use super::pattern::ArgPattern;
use super::schema::JsonValidator;
use super::secret::Secrets;

pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const DEFAULT_DOMAIN: Domain = Domain::BusinessWrite;

/// What an engine needs to know about a tool to spread its calls over processes.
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
    parameters: JsonValidator,
    output: OutputParser,
    transport: Transport,
}

pub enum Transport {
    Http(Endpoint),
    Command(CommandTool),
    Mcp(McpTool),
}

impl Tool {
    pub fn configured(name: &str, config: &ToolConfig) -> Result<Self, SetupError> {
        super::templates::check_tool(config)?;
        let settings = config.settings();
        let transport = match (&config.http, &config.command) {
            (Some(http), None) => {
                Endpoint::new(http).map(Transport::Http).map_err(|error| error.under("http"))?
            }
            (None, Some(command)) => {
                CommandTool::new(command).map(Transport::Command).map_err(|error| error.under("command"))?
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
        settings: &ToolSettings,
        transport: Transport,
    ) -> Result<Self, SetupError> {
        let domain = settings.domain.unwrap_or(DEFAULT_DOMAIN);
        let limits = Limits {
            timeout: positive("timeout", settings.timeout, DEFAULT_TIMEOUT)?,
            max_concurrency: settings.max_concurrency,
            repeatable: domain == Domain::ReadOnly || settings.idempotent == Some(true),
        };
        let default_format =
            if matches!(transport, Transport::Http(_)) { Format::Json } else { Format::Text };
        Ok(Self {
            parameters: JsonValidator::compile("parameters", &parameters)?,
            output: OutputParser::new(&settings.output, default_format)?,
            slots: limits.max_concurrency.map(|limit| Arc::new(Semaphore::new(limit.get() as usize))),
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
        self.attempt(call).await.map(Json::new).map_err(|error| {
            failure(&self.info.name, &error, self.limits.repeatable, self.transport.secrets())
        })
    }

    async fn attempt(&self, call: &ToolCall<'_>) -> Result<Value, ToolError> {
        if call.again && !self.limits.repeatable {
            return Err(ToolError::Interrupted);
        }
        self.parameters.check(call.args).map_err(ToolError::InvalidArguments)?;
        let _slot = match &self.slots {
            Some(slots) => slots.acquire().await.ok(),
            None => None,
        };
        call.in_flight.set(true);
        let reply = self.send(call, call.timeout.unwrap_or(self.limits.timeout)).await?;
        self.output.read(reply, call.in_flight).await
    }

    async fn send(&self, call: &ToolCall<'_>, timeout: Duration) -> Result<RawOutput, ToolError> {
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
            Self::Command(command) => Box::new(command.patterns().flat_map(ArgPattern::names)),
            Self::Mcp(_) => Box::new(std::iter::empty()),
        }
    }
}

pub fn failure(tool: &str, error: &ToolError, repeatable: bool, secrets: &Secrets) -> RunError {
    let kind = error.kind(repeatable);
    let may_have_written = !repeatable && error.has_run();
    let warning = match kind {
        RunErrorKind::Uncertain => "; it may have acted, and is not idempotent",
        _ if may_have_written => "; it is not retried, because it may have acted and is not idempotent",
        _ => "",
    };
    let cause = format!("tool {tool:?}: {}{warning}", secrets.redact(&error.to_string()));
    RunError { may_have_written, ..RunError::new(kind, cause) }
}

async fn within<T>(
    timeout: Duration,
    call: impl Future<Output = Result<T, ToolError>>,
) -> Result<T, ToolError> {
    tokio::time::timeout(timeout, call).await.unwrap_or(Err(ToolError::TimedOut(timeout)))
}

pub fn positive(key: &str, given: Option<Duration>, default: Duration) -> Result<Duration, SetupError> {
    match given {
        Some(Duration::ZERO) => Err(SetupError::at(key, "must be more than zero")),
        _ => Ok(given.unwrap_or(default)),
    }
}

//! Turns what a server lists into tools, under the operator's settings.

use std::collections::BTreeMap;
use std::sync::Arc;

use orkas_core::run::Domain;
use orkas_shared::config::did_you_mean;
use rmcp::model::Tool as Listed;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::remote::{McpTool, ServerLink};
use crate::tool::MAX_NAME_BYTES;
use crate::tool::callable::{DEFAULT_TIMEOUT, Tool, Transport, positive};
use crate::tool::config::{Format, McpServerConfig, SetupError, ToolSettings};
use crate::tool::output::OutputParser;
use crate::tool::pattern::{is_name, is_name_character};
use crate::tool::schema::JsonValidator;

/// Separates a server's name from its tool's. No server's name contains it, so tool names cannot collide.
pub const SEPARATOR: &str = "__";
const MAX_SERVER_NAME_BYTES: usize = 32;

pub struct ToolCatalog {
    pub tools: BTreeMap<String, Arc<Tool>>,
    listed: Vec<Listed>,
    config: McpServerConfig,
    link: Arc<ServerLink>,
}

impl ToolCatalog {
    pub fn new(config: &McpServerConfig, link: Arc<ServerLink>) -> Result<Self, SetupError> {
        let name = &link.server;
        if !is_name(name) || name.len() > MAX_SERVER_NAME_BYTES || format!("{name}_").contains(SEPARATOR) {
            let cause = format!(
                "a server's name is 1 to {MAX_SERVER_NAME_BYTES} letters, digits, `-` and single `_` inside it"
            );
            return Err(SetupError::at("", cause));
        }
        for (tool, settings) in &config.tools {
            positive("timeout", settings.timeout, DEFAULT_TIMEOUT)
                .and_then(|_| OutputParser::new(&settings.output, Format::Text))
                .map_err(|error| error.under(&format!("tools.{tool}")))?;
        }
        Ok(Self { tools: BTreeMap::new(), listed: Vec::new(), config: config.clone(), link })
    }

    pub fn update(&mut self, mut listed: Vec<Listed>) {
        // Names that are already valid come first, so they keep their name in a collision.
        listed.sort_by_cached_key(|tool| (!is_name(&tool.name), tool.name.clone()));
        listed.dedup_by(|one, other| one.name == other.name);
        if listed == self.listed {
            return;
        }
        self.warn_of_unlisted(&listed);
        let mut tools = BTreeMap::new();
        for remote in listed.iter().filter(|tool| self.is_wanted(&tool.name)) {
            let name = local_name(&self.link.server, &remote.name, |name| tools.contains_key(name));
            match self.build(&name, remote) {
                Ok(tool) => drop(tools.insert(name, Arc::new(tool))),
                Err(error) => tracing::warn!(tool = name, %error, "an MCP tool is left out"),
            }
        }
        (self.tools, self.listed) = (tools, listed);
    }

    /// Decides from the configuration alone, for a tool that the server has not listed.
    pub fn is_configured_repeatable(&self, name: &str) -> bool {
        let is_it = |remote: &str| local_name(&self.link.server, remote, |_| false) == name;
        let own = self.config.tools.iter().find(|(remote, _)| is_it(remote)).map(|(_, own)| own);
        own.and_then(|own| own.domain).or(self.config.domain) == Some(Domain::ReadOnly)
            || own.is_some_and(|own| own.idempotent == Some(true))
    }

    fn is_wanted(&self, name: &str) -> bool {
        self.config.only.as_ref().is_none_or(|only| only.iter().any(|wanted| wanted == name))
    }

    fn build(&self, name: &str, listed: &Listed) -> Result<Tool, SetupError> {
        let settings = self.settings(listed);
        let remote = McpTool {
            link: self.link.clone(),
            name: listed.name.to_string(),
            wants_text: settings.output.format == Some(Format::Text),
        };
        let description = listed.description.as_deref().or(listed.title.as_deref()).unwrap_or_default();
        let mut parameters = (*listed.input_schema).clone();
        parameters.insert("type".into(), "object".into());
        let mut tool = Tool::new(name, description, parameters.into(), &settings, Transport::Mcp(remote))?;
        if let Some(earlier) = self.tools.get(name) {
            // The semaphore is shared, so that calls in flight still count against the limit.
            tool.slots.clone_from(&earlier.slots);
        }
        Ok(tool)
    }

    /// A tool's own settings come first, then the server's hints if they are trusted, then the server's settings.
    fn settings(&self, listed: &Listed) -> ToolSettings {
        let mut own = self.config.tools.get(&*listed.name).cloned().unwrap_or_default();
        let hints = listed.annotations.as_ref().filter(|_| self.config.trust_hints);
        let reads = hints.is_some_and(|hints| hints.read_only_hint == Some(true));
        if own.output.schema.is_none() && own.output.format != Some(Format::Text) {
            let promised = listed.output_schema.as_deref().cloned().map(Value::Object);
            own.output.schema = promised.filter(|schema| JsonValidator::compile("", schema).is_ok());
        }
        ToolSettings {
            domain: own.domain.or(reads.then_some(Domain::ReadOnly)).or(self.config.domain),
            idempotent: own.idempotent.or(hints.and_then(|hints| hints.idempotent_hint)),
            timeout: own.timeout.or(self.config.timeout),
            max_concurrency: own.max_concurrency.or(self.config.max_concurrency),
            output: own.output,
        }
    }

    /// A misspelt name would leave a tool without the domain that was meant for it.
    fn warn_of_unlisted(&self, listed: &[Listed]) {
        let named = self.config.tools.keys().chain(self.config.only.iter().flatten());
        for name in named.filter(|name| !listed.iter().any(|tool| tool.name == **name)) {
            let hint = did_you_mean(name, listed.iter().map(|tool| &*tool.name));
            tracing::warn!(server = self.link.server, "the MCP server has no tool {name:?}{hint}");
        }
    }
}

/// Returns a name that chat completions accept. If it is too long or taken, it ends in a hash of the original name.
fn local_name(server: &str, tool: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let mut name = format!("{server}{SEPARATOR}{}", tool.replace(|c| !is_name_character(c), "_"));
    if name.len() > MAX_NAME_BYTES || is_taken(&name) {
        let hash: String = Sha256::digest(tool).iter().take(4).map(|byte| format!("{byte:02x}")).collect();
        name.truncate(MAX_NAME_BYTES - hash.len() - 1);
        name = format!("{name}_{hash}");
    }
    name
}

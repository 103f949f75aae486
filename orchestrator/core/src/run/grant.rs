//! What a run may do. Authority only narrows, from caller to run to child.

use std::collections::BTreeSet;
use std::fmt;

use clap::ValueEnum;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Json, Scope};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    ValueEnum,
    JsonSchema,
    ToSchema,
)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum Domain {
    ReadOnly,
    BusinessWrite,
    Admin,
    Dangerous,
}

impl fmt::Display for Domain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A tool as a flow or a model sees it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolInfo {
    pub name: String,
    pub description: String,
    /// A JSON Schema for the arguments.
    pub parameters: Json,
    pub domain: Domain,
    #[serde(skip)]
    pub timeout: std::time::Duration,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub domains: BTreeSet<Domain>,
    /// The allow-list. Without one, every tool in `domains` is allowed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tools: Option<BTreeSet<String>>,
    /// The allowed memory scopes, each with all scopes under it. Without a list, every scope is allowed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scopes: Option<BTreeSet<Scope>>,
}

/// The caller or the run lacks the authority for what it asked.
#[derive(Debug, thiserror::Error)]
pub enum GrantError {
    #[error("tool {0:?} is in the {1} domain, which this run was not granted")]
    Domain(String, Domain),
    #[error("tool {0:?} is not among this run's tools")]
    Tool(String),
    #[error("the memory scope {:?} is outside this grant's scopes", .0.as_str())]
    Scope(Scope),
}

impl Default for Grant {
    fn default() -> Self {
        Self { domains: [Domain::ReadOnly, Domain::BusinessWrite].into(), tools: None, scopes: None }
    }
}

impl Grant {
    pub fn everything() -> Self {
        Self { domains: Domain::value_variants().iter().copied().collect(), tools: None, scopes: None }
    }

    /// Deserializes the grant in a request. A missing key restricts nothing, so a misspelt key is refused.
    pub fn narrowing<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<Self>, D::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields, expecting = "an object with any of `domains`, `tools` and `scopes`")]
        struct RequestedGrant {
            domains: Option<BTreeSet<Domain>>,
            tools: Option<BTreeSet<String>>,
            scopes: Option<BTreeSet<Scope>>,
        }

        let grant = |RequestedGrant { domains, tools, scopes }| Self {
            domains: domains.unwrap_or(Self::everything().domains),
            tools,
            scopes,
        };
        Ok(Option::deserialize(from)?.map(grant))
    }

    /// This is the only place that decides whether a tool may be called.
    pub fn permits(&self, tool: &str, domain: Domain) -> Result<(), GrantError> {
        match &self.tools {
            _ if !self.domains.contains(&domain) => Err(GrantError::Domain(tool.into(), domain)),
            Some(allowed) if !allowed.contains(tool) => Err(GrantError::Tool(tool.into())),
            _ => Ok(()),
        }
    }

    pub fn permits_scope(&self, scope: &Scope) -> Result<(), GrantError> {
        match &self.scopes {
            Some(granted) if !granted.iter().any(|it| it.covers(scope)) => {
                Err(GrantError::Scope(scope.clone()))
            }
            _ => Ok(()),
        }
    }

    /// Returns what both grants allow.
    pub fn narrowed(&self, other: &Self) -> Self {
        let tools = match (&self.tools, &other.tools) {
            (Some(ours), Some(theirs)) => Some(ours & theirs),
            (ours, theirs) => ours.as_ref().or(theirs.as_ref()).cloned(),
        };
        let listed = self.scopes.iter().chain(&other.scopes).flatten();
        let in_both =
            listed.filter(|scope| self.permits_scope(scope).and(other.permits_scope(scope)).is_ok());
        let scopes = (self.scopes.is_some() || other.scopes.is_some()).then(|| in_both.cloned().collect());
        Self { domains: &self.domains & &other.domains, tools, scopes }
    }
}

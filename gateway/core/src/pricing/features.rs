//! What a request asks for that is billed apart from its text.

use orkas_shared::tokens::Tokens;
use serde::{Deserialize, Serialize};

use crate::catalogue::{ServiceTier, Surcharges};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Features {
    pub surcharges: Surcharges,
    pub images: u64,
    /// The tools that the provider runs, except those that cost only their tokens.
    pub tools: Vec<HostedTool>,
    pub models: Vec<InnerModel>,
    /// Whether it uses a prompt that the provider stores, which may have tools of its own.
    pub has_stored_prompt: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostedTool {
    /// Its type, without the date of its version.
    pub name: String,
    pub max_uses: Option<u64>,
    /// How many times the listed price one use costs, such as a container's gigabytes.
    pub units: u64,
}

/// A model that the request names besides its own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InnerModel {
    pub name: String,
    pub role: InnerRole,
    pub max_output: Option<Tokens>,
    pub tier: ServiceTier,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InnerRole {
    /// It reads the whole conversation each time that it is consulted.
    Advisor { max_uses: Option<u64> },
    /// It answers in place of the request's model.
    Fallback,
    /// The provider chooses the fallback. The named model stands in for it in a quote.
    AnyFallback,
    /// A hosted tool runs it, and the tool's price covers it.
    Tool,
}

impl Features {
    /// A request that has only text.
    pub const NONE: &Self = &Self {
        surcharges: Surcharges { audio_input: false, audio_output: false, long_cache: false },
        images: 0,
        tools: Vec::new(),
        models: Vec::new(),
        has_stored_prompt: false,
    };

    pub fn add_tool(&mut self, name: &str, max_uses: Option<u64>, units: u64) {
        self.tools.push(HostedTool { name: name.to_owned(), max_uses, units });
    }

    pub fn add_model(&mut self, name: &str, role: InnerRole, max_output: Option<Tokens>, tier: ServiceTier) {
        self.models.push(InnerModel { name: name.to_owned(), role, max_output, tier });
    }
}

impl InnerModel {
    pub fn is_fallback(&self) -> bool {
        matches!(self.role, InnerRole::Fallback | InnerRole::AnyFallback)
    }

    /// The name that a key's `models` must cover.
    pub fn permission(&self) -> &str {
        if self.role == InnerRole::AnyFallback { "claude-*" } else { &self.name }
    }
}

//! The `tokens` list, and grants as people write them.

use std::collections::BTreeSet;

use orkas_core::run::{Domain, Grant, Scope};
use orkas_shared::config::{ConfigError, Source};
use serde::Deserialize;

use crate::access::{Caller, LOCAL_CALLER, Role, Tokens};

const MIN_TOKEN_BYTES: usize = 16;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TokenConfig {
    name: String,
    token: String,
    roles: BTreeSet<Role>,
    #[serde(default)]
    grant: GrantConfig,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GrantConfig {
    domains: Option<BTreeSet<Domain>>,
    tools: Option<BTreeSet<String>>,
    scopes: Option<BTreeSet<Scope>>,
}

impl GrantConfig {
    /// Fills in the omitted fields from `defaults`.
    pub fn over(self, defaults: &Grant) -> Grant {
        Grant {
            domains: self.domains.unwrap_or_else(|| defaults.domains.clone()),
            tools: self.tools.or_else(|| defaults.tools.clone()),
            scopes: self.scopes.or_else(|| defaults.scopes.clone()),
        }
    }
}

/// Tokens may share a name, so that one can replace another with no gap.
pub fn load(source: &Source, listed: Vec<TokenConfig>, defaults: &Grant) -> Result<Tokens, ConfigError> {
    let mut tokens = Tokens::default();
    for (index, TokenConfig { name, token, roles, grant }) in listed.into_iter().enumerate() {
        let invalid = |key, cause: &str| Err(source.error_at(&format!("tokens[{index}].{key}"), cause));
        let token = token.trim();
        if name.is_empty() || name == LOCAL_CALLER {
            return invalid("name", &format!("a token needs a name other than {LOCAL_CALLER:?}"));
        }
        if token.len() < MIN_TOKEN_BYTES || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            let cause =
                format!("a token is {MIN_TOKEN_BYTES} or more ASCII characters; try `openssl rand -hex 32`");
            return invalid("token", &cause);
        }
        if let Some(other) = tokens.authenticate(token) {
            return invalid("token", &format!("{:?} has the same token", other.name));
        }
        if roles.is_empty() {
            return invalid("roles", "a token needs a role: viewer, runner, approver, callback or admin");
        }
        tokens.add(token, Caller { name, roles, grant: grant.over(defaults) });
    }
    Ok(tokens)
}

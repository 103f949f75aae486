//! The `tokens` list, and grants as people write them.

use std::collections::BTreeSet;

use orkas_core::run::{Domain, Grant, Scope};
use orkas_shared::config::{ConfigError, Source};
use serde::Deserialize;

use crate::access::{Caller, LOCAL_CALLER, Role, Tokens};

const SHORTEST_TOKEN: usize = 16;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Token {
    name: String,
    token: String,
    roles: BTreeSet<Role>,
    #[serde(default)]
    grant: GrantFile,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GrantFile {
    domains: Option<BTreeSet<Domain>>,
    tools: Option<BTreeSet<String>>,
    scopes: Option<BTreeSet<Scope>>,
}

impl GrantFile {
    /// Takes from `usual` what was left out.
    pub fn over(self, usual: &Grant) -> Grant {
        Grant {
            domains: self.domains.unwrap_or_else(|| usual.domains.clone()),
            tools: self.tools.or_else(|| usual.tools.clone()),
            scopes: self.scopes.or_else(|| usual.scopes.clone()),
        }
    }
}

/// Tokens may share a name, so that one can replace another with no gap.
pub fn gather(source: &Source, listed: Vec<Token>, usual: &Grant) -> Result<Tokens, ConfigError> {
    let mut tokens = Tokens::default();
    for (index, Token { name, token, roles, grant }) in listed.into_iter().enumerate() {
        let wrong = |key, cause: &str| Err(source.error_at(&format!("tokens[{index}].{key}"), cause));
        let token = token.trim();
        if name.is_empty() || name == LOCAL_CALLER {
            return wrong("name", &format!("a token needs a name other than {LOCAL_CALLER:?}"));
        }
        if token.len() < SHORTEST_TOKEN || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            let cause =
                format!("a token is {SHORTEST_TOKEN} or more ASCII characters; try `openssl rand -hex 32`");
            return wrong("token", &cause);
        }
        if let Some(holder) = tokens.authenticate(token) {
            return wrong("token", &format!("{:?} has the same token", holder.name));
        }
        if roles.is_empty() {
            return wrong("roles", "a token needs a role: viewer, runner, approver, callback or admin");
        }
        tokens.add(token, Caller { name, roles, grant: grant.over(usual) });
    }
    Ok(tokens)
}

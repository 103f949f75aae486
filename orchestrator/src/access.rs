//! Callers, their roles, and the tokens that identify them.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;

use orkas_core::run::Grant;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// Reads runs, tools and metrics.
    Viewer,
    /// Also starts, cancels and retries runs, and sends callbacks.
    Runner,
    /// Reads, approves and rejects.
    Approver,
    /// Sends callbacks, and reads nothing.
    Callback,
    /// Does everything, and alone reads the audit log.
    Admin,
}

impl Role {
    fn includes(self, needed: Self) -> bool {
        use Role::{Admin, Approver, Callback, Runner, Viewer};
        self == needed
            || matches!((self, needed), (Admin, _) | (Runner, Viewer | Callback) | (Approver, Viewer))
    }
}

#[derive(Clone, Debug)]
pub struct Caller {
    pub name: String,
    pub roles: BTreeSet<Role>,
    /// The widest grant that this caller's runs may have.
    pub grant: Grant,
}

impl Caller {
    /// Returns the caller for a user of this machine, who needs no token.
    pub fn local(grant: Grant) -> Self {
        Self { name: LOCAL_CALLER.to_owned(), roles: [Role::Admin].into(), grant }
    }

    pub fn has_role(&self, needed: Role) -> bool {
        self.roles.iter().any(|role| role.includes(needed))
    }
}

pub const LOCAL_CALLER: &str = "local";

#[derive(Debug, thiserror::Error)]
#[error("anyone who reaches {0} could use the tools; add `tokens`, or listen on loopback")]
pub struct ExposureError(SocketAddr);

#[derive(Clone, Default)]
pub struct Tokens(Vec<([u8; 32], Arc<Caller>)>);

impl Tokens {
    pub fn add(&mut self, token: &str, caller: Caller) {
        self.0.push((Sha256::digest(token).into(), Arc::new(caller)));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Refuses to listen beyond loopback unless there are tokens.
    pub fn check_exposure(&self, listen: SocketAddr) -> Result<(), ExposureError> {
        let is_exposed = self.is_empty() && !listen.ip().to_canonical().is_loopback();
        if is_exposed { Err(ExposureError(listen)) } else { Ok(()) }
    }

    pub fn authenticate(&self, token: &str) -> Option<Arc<Caller>> {
        let digest: [u8; 32] = Sha256::digest(token).into();
        self.0.iter().find(|(known, _)| known.ct_eq(&digest).into()).map(|(_, caller)| caller.clone())
    }
}

//! The door to memory: a caller needs the role, and a grant that reaches the scope.

use orkas_core::run::Scope;

use super::{Service, ServiceError, require};
use crate::access::{Caller, Role};
use crate::memory::Memory;
use crate::memory::permanent::Proposal;

impl Service {
    /// To be used on `scope` alone.
    pub fn memory(&self, caller: &Caller, role: Role, scope: &Scope) -> Result<&Memory, ServiceError> {
        require(caller, role)?;
        caller.grant.permits_scope(scope).map_err(ServiceError::Forbidden)?;
        Ok(&self.memory)
    }

    /// Those that wait in the scopes that the caller reaches, at or under `within`.
    pub async fn proposals(
        &self,
        caller: &Caller,
        within: Option<&Scope>,
        limit: usize,
    ) -> Result<Vec<Proposal>, ServiceError> {
        require(caller, Role::Viewer)?;
        let wanted = |scope: &Scope| {
            caller.grant.permits_scope(scope).is_ok() && within.is_none_or(|it| it.covers(scope))
        };
        Ok(self.memory.permanent.proposals(wanted, limit).await?)
    }

    /// For what spans scopes, and so is not for a caller who is held to some.
    pub fn memory_of_all_scopes(&self, caller: &Caller, role: Role) -> Result<&Memory, ServiceError> {
        require(caller, role)?;
        require_every_scope(caller).map(|()| &*self.memory)
    }
}

pub(super) fn require_every_scope(caller: &Caller) -> Result<(), ServiceError> {
    match caller.grant.scopes {
        Some(_) => Err(ServiceError::Forbidden(format!(
            "this spans all scopes, and {:?} has only some",
            caller.name
        ))),
        None => Ok(()),
    }
}

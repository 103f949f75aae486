//! Authorizes access to memory: a caller needs the role, and a grant that covers the scope.

use orkas_core::run::Scope;

use super::{Result, Service, require, require_all_scopes, require_scope};
use crate::access::{Caller, Role};
use crate::memory::Memory;
use crate::memory::permanent::Proposal;

impl Service {
    /// The caller must use the result only on `scope`.
    pub fn memory(&self, caller: &Caller, role: Role, scope: &Scope) -> Result<&Memory> {
        require(caller, role)?;
        require_scope(&caller.grant, Some(scope))?;
        Ok(&self.memory)
    }

    /// Lists the pending proposals in the scopes that the caller may access, at or under `within`.
    pub async fn proposals(
        &self,
        caller: &Caller,
        within: Option<&Scope>,
        limit: usize,
    ) -> Result<Vec<Proposal>> {
        require(caller, Role::Viewer)?;
        let wanted = |scope: &Scope| {
            caller.grant.permits_scope(scope).is_ok() && within.is_none_or(|it| it.covers(scope))
        };
        Ok(self.memory.permanent.proposals(wanted, limit).await?)
    }

    /// Authorizes an operation that spans all scopes, which a scoped caller may not perform.
    pub fn memory_of_all_scopes(&self, caller: &Caller, role: Role) -> Result<&Memory> {
        require(caller, role)?;
        require_all_scopes(caller).map(|()| &*self.memory)
    }
}

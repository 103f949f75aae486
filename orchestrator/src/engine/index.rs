//! The index of runs that every engine keeps, so that lists, the inbox, retention and erasure read no journal.
//!
//! A label names one list of runs. A query reads the shortest lists that contain its results, and checks each run on
//! them with [`RunFilter::matches`].

use std::collections::BTreeSet;

use orkas_core::run::{Millis, RunId, RunSpec, RunStatus, Scope, Usage};
use serde::{Deserialize, Serialize};

use super::values::hash_of;
use crate::access::Caller;
use crate::enum_name::enum_name;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct RunSummary {
    #[schema(value_type = String)]
    pub id: RunId,
    pub name: String,
    pub status: RunStatus,
    /// The name of the token that started it.
    #[serde(default)]
    pub caller: String,
    /// Whom it is for: its memory scope or, if it has none, its grant's only scope.
    #[schema(value_type = Option<String>)]
    #[serde(default)]
    pub scope: Option<Scope>,
    /// The scopes of its grant, if that has only some.
    #[schema(value_type = Option<Vec<String>>)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub granted_scopes: Option<BTreeSet<Scope>>,
    #[schema(value_type = Option<String>)]
    pub parent: Option<RunId>,
    #[schema(value_type = u64)]
    pub started_at: Millis,
    #[schema(value_type = Option<u64>)]
    pub ended_at: Option<Millis>,
    pub usage: Usage,
}

/// A node that waits for a person. It points into the journal, so that the index holds no text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PendingApproval {
    /// When the node began.
    pub since: Millis,
    /// The `seq` of the node's latest `Started` entry, if it has one.
    pub started: Option<u64>,
    /// The `seq` of its `Waiting` entry.
    pub waiting: u64,
}

#[derive(Clone, Debug, Default)]
pub struct RunFilter {
    pub state: StateFilter,
    pub name: Option<String>,
    pub key: Option<RunIndexKey>,
    /// Only the runs that this caller may see.
    pub visible_to: Option<Caller>,
    /// Also lists the runs that other runs started.
    pub children: bool,
    /// Continues after this run, the last of the previous page.
    pub after: Option<RunId>,
    pub limit: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum StateFilter {
    #[default]
    Any,
    Status(RunStatus),
    /// One of the run's own nodes waits for a person.
    AwaitsApproval,
}

#[derive(Clone, Debug)]
pub enum RunIndexKey {
    ShortId(String),
    /// The run is for this scope, or uses its memory.
    Scope(Scope),
    /// The run is for this scope or one under it, or uses the memory of one.
    Within(Scope),
}

/// The name of a list of runs. It is a hash, so that the index contains no scope's name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct IndexLabel(pub String);

impl IndexLabel {
    pub fn new(kind: &str, name: &str, state: StateFilter) -> Self {
        let state = match state {
            StateFilter::Any => "any".to_owned(),
            StateFilter::Status(status) => enum_name(&status),
            StateFilter::AwaitsApproval => "asking".to_owned(),
        };
        Self(hash_of(&format!("{kind}\n{name}\n{state}"))[..32].to_owned())
    }
}

impl RunIndexKey {
    pub fn label(&self) -> IndexLabel {
        match self {
            Self::ShortId(id) => IndexLabel::new("id", id, StateFilter::Any),
            Self::Scope(scope) => IndexLabel::new("scope", scope.as_str(), StateFilter::Any),
            Self::Within(scope) => IndexLabel::new("within", scope.as_str(), StateFilter::Any),
        }
    }
}

/// Returns the labels of a run that is for these scopes, or has used them.
pub fn scope_labels<'a>(scopes: impl IntoIterator<Item = &'a Scope>) -> BTreeSet<IndexLabel> {
    let keys = |scope: &'a Scope| {
        scope.with_ancestors().map(RunIndexKey::Within).chain([RunIndexKey::Scope(scope.clone())])
    };
    scopes.into_iter().flat_map(keys).map(|key| key.label()).collect()
}

impl RunSummary {
    pub fn at_start(id: RunId, spec: &RunSpec, started_at: Millis) -> Self {
        Self {
            id,
            name: spec.name.clone(),
            status: RunStatus::Running,
            caller: spec.caller.clone(),
            scope: spec.scope().cloned(),
            granted_scopes: spec.grant.scopes.clone(),
            parent: spec.parent.as_ref().map(|parent| parent.run.clone()),
            started_at,
            ended_at: None,
            usage: Usage::default(),
        }
    }

    /// A journal contains recalled memories, so a scoped caller sees only runs whose grant lies within its scopes.
    pub fn is_visible_to(&self, caller: &Caller) -> bool {
        match (&caller.grant.scopes, &self.granted_scopes) {
            (None, _) => true,
            (_, None) => false,
            // An empty set lies within every tenant's scopes, so only the token that started the run may see it.
            (_, Some(scopes)) if scopes.is_empty() => self.caller == caller.name,
            (_, Some(scopes)) => scopes.iter().all(|scope| caller.grant.permits_scope(scope).is_ok()),
        }
    }

    /// Returns the lists on which scoped callers find the run. Any caller who may see it has its first scope.
    pub fn tenant_labels(&self, state: StateFilter) -> Vec<IndexLabel> {
        match self.granted_scopes.as_ref().map(BTreeSet::first) {
            None => Vec::new(),
            Some(None) => vec![IndexLabel::new("starter", &self.caller, state)],
            Some(Some(scope)) => scope
                .with_ancestors()
                .map(|scope| IndexLabel::new("granted", scope.as_str(), state))
                .collect(),
        }
    }

    /// Returns the filters that the run currently matches, other than [`StateFilter::Any`].
    pub fn states(&self, approvals: &[PendingApproval]) -> impl Iterator<Item = StateFilter> + use<> {
        [StateFilter::Status(self.status)]
            .into_iter()
            .chain((!approvals.is_empty()).then_some(StateFilter::AwaitsApproval))
    }
}

impl RunFilter {
    /// Returns the lists to read for a scoped caller, or `None` for any other. A run may be on several.
    pub fn tenant_labels(&self) -> Option<Vec<IndexLabel>> {
        let caller = self.visible_to.as_ref()?;
        let scopes = caller.grant.scopes.as_ref()?.iter();
        let granted = scopes.map(|scope| IndexLabel::new("granted", scope.as_str(), self.state));
        Some(granted.chain([IndexLabel::new("starter", &caller.name, self.state)]).collect())
    }

    /// Returns the lists of the runs with `key`. A scoped caller reads only the lists of its own scopes.
    pub fn key_labels(&self, key: &RunIndexKey) -> Vec<IndexLabel> {
        let own = self.visible_to.as_ref().and_then(|caller| caller.grant.scopes.as_ref());
        match (key, own) {
            (RunIndexKey::Within(wanted), Some(own)) if !own.iter().any(|own| own.covers(wanted)) => {
                let under = own.iter().filter(|own| wanted.covers(own));
                under.map(|own| RunIndexKey::Within(own.clone()).label()).collect()
            }
            _ => vec![key.label()],
        }
    }

    /// Checks every field except `key` and `after`, which decide which lists a query reads.
    pub fn matches(&self, run: &RunSummary, awaits_approval: bool) -> bool {
        let is_in_state = match self.state {
            StateFilter::Any => true,
            StateFilter::Status(status) => run.status == status,
            StateFilter::AwaitsApproval => awaits_approval,
        };
        is_in_state
            && (self.children || run.parent.is_none())
            && self.name.as_ref().is_none_or(|name| run.name == *name)
            && self.visible_to.as_ref().is_none_or(|caller| run.is_visible_to(caller))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_caller_reads_no_list_that_holds_another_tenants_runs() {
        let within = |scope: &str| RunIndexKey::Within(scope.parse().unwrap());
        let mut caller = Caller::local(orkas_core::run::Grant::default());
        caller.grant.scopes = Some(["acme:ann", "acme:cy", "globex"].map(|own| own.parse().unwrap()).into());
        let filter = RunFilter { visible_to: Some(caller), ..RunFilter::default() };
        for (wanted, read) in [
            ("acme", vec!["acme:ann", "acme:cy"]),
            ("acme:ann", vec!["acme:ann"]),
            ("globex:dee", vec!["globex:dee"]),
            ("acme:bob", vec![]),
        ] {
            let read = Vec::from_iter(read.into_iter().map(|scope| within(scope).label()));
            assert_eq!(filter.key_labels(&within(wanted)), read, "{wanted}");
        }
    }
}

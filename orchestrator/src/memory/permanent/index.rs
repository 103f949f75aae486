//! The state that the log's changes produce, and the rules for new changes. It does no I/O.

use std::collections::{BTreeMap, HashMap};

use orkas_core::run::{Millis, Scope};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::change::{Author, DocumentAction, DocumentChange, DocumentKind};
use crate::memory::{MemoryConflictError, MemoryError, MemoryInputError, Result};

const MAX_DOCUMENTS: usize = 1000;
const MAX_PENDING_PROPOSALS: usize = 100;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct DocumentVersion {
    pub name: String,
    /// Versions are numbered from 1.
    pub version: u32,
    pub kind: DocumentKind,
    pub at: Millis,
    /// Who wrote or approved it.
    pub by: String,
    /// The id of the change that added its text.
    pub id: String,
    pub in_force: bool,
    /// Null once it is erased.
    pub text: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Proposal {
    pub id: String,
    #[schema(value_type = String)]
    pub scope: Scope,
    pub name: String,
    pub kind: DocumentKind,
    pub at: Millis,
    #[serde(flatten)]
    pub author: Author,
    /// The version that was in force when it was made.
    pub replaces: Option<u32>,
    pub text: Option<String>,
}

pub enum ChangeRequest<'a> {
    Write(DocumentKind),
    Propose(DocumentKind),
    Approve(&'a str),
    Reject { proposal: &'a str, reason: &'a str },
    Retire,
    Erase,
}

#[derive(Default)]
struct Document {
    versions: Vec<DocumentVersion>,
    /// The ids of the texts of its versions and proposals.
    text_ids: Vec<String>,
    /// The log positions at which its proposals were rejected.
    rejections: Vec<usize>,
    is_erased: bool,
}

#[derive(Default)]
struct ScopeDocuments {
    documents: BTreeMap<String, Document>,
    pending: Vec<Proposal>,
}

/// The index holds no texts, so `text` is `None` in its versions and proposals.
#[derive(Default)]
pub struct DocumentIndex {
    changes: Vec<DocumentChange>,
    positions: HashMap<String, usize>,
    scopes: BTreeMap<Scope, ScopeDocuments>,
}

impl DocumentIndex {
    pub fn changes(&self) -> &[DocumentChange] {
        &self.changes
    }

    pub fn change(&self, id: &str) -> Option<&DocumentChange> {
        self.positions.get(id).map(|position| &self.changes[*position])
    }

    /// Returns the current versions, in order of name.
    pub fn in_force(&self, scope: &Scope) -> impl Iterator<Item = &DocumentVersion> {
        self.documents(scope).filter_map(|(_, document)| document.in_force())
    }

    pub fn current(&self, scope: &Scope, name: &str) -> Option<&DocumentVersion> {
        self.document(scope, name)?.in_force()
    }

    /// Returns the name of every document that was ever written or proposed.
    pub fn names(&self, scope: &Scope) -> Vec<String> {
        self.documents(scope).map(|(name, _)| name.clone()).collect()
    }

    /// Returns the scopes that have a document or a proposal which is not erased.
    pub fn scopes(&self) -> impl Iterator<Item = &Scope> {
        let has_text =
            |scope_state: &ScopeDocuments| scope_state.documents.values().any(|document| !document.is_erased);
        self.scopes.iter().filter(move |(_, scope_state)| has_text(scope_state)).map(|(scope, _)| scope)
    }

    pub fn versions(&self, scope: &Scope, name: &str) -> Result<&[DocumentVersion]> {
        let versions = self.document(scope, name).map(|document| &document.versions[..]);
        versions
            .filter(|versions| !versions.is_empty())
            .ok_or_else(|| MemoryError::not_found("document", name))
    }

    pub fn text_ids(&self, scope: &Scope, name: &str) -> &[String] {
        self.document(scope, name).map_or(&[], |document| &document.text_ids)
    }

    pub fn rejections(&self, scope: &Scope, name: &str) -> &[usize] {
        self.document(scope, name).map_or(&[], |document| &document.rejections)
    }

    pub fn is_erased(&self, scope: &Scope, name: &str) -> bool {
        self.document(scope, name).is_some_and(|document| document.is_erased)
    }

    pub fn pending(&self) -> impl Iterator<Item = &Proposal> {
        self.scopes.values().flat_map(|scope_state| &scope_state.pending)
    }

    pub fn decide(&self, scope: &Scope, name: &str, request: &ChangeRequest<'_>) -> Result<DocumentAction> {
        let current = self.current(scope, name).map(|version| version.version);
        let next = || {
            if current.is_none() && self.in_force(scope).count() >= MAX_DOCUMENTS {
                return Err(MemoryError::from(MemoryInputError::TooLarge {
                    what: "a scope",
                    max: MAX_DOCUMENTS,
                    unit: "documents",
                }));
            }
            Ok(self.document(scope, name).map_or(0, |document| document.versions.len() as u32) + 1)
        };
        let pending = self.scopes.get(scope).map_or(&[][..], |scope_state| &scope_state.pending);
        let open = |id: &str| {
            let found = pending.iter().find(|proposal| proposal.id == id);
            found.ok_or_else(|| MemoryConflictError::AlreadyDecided { id: id.to_owned() })
        };
        match *request {
            ChangeRequest::Write(kind) => Ok(DocumentAction::Written { kind, version: next()? }),
            ChangeRequest::Propose(_) if pending.len() >= MAX_PENDING_PROPOSALS => {
                Err(MemoryConflictError::TooManyProposals { max: MAX_PENDING_PROPOSALS }.into())
            }
            ChangeRequest::Propose(kind) => Ok(DocumentAction::Proposed { kind }),
            ChangeRequest::Approve(id) => match open(id)? {
                proposal if proposal.replaces != current => {
                    Err(MemoryConflictError::StaleProposal { name: name.to_owned() }.into())
                }
                proposal => Ok(DocumentAction::Approved {
                    proposal: id.to_owned(),
                    kind: proposal.kind,
                    version: next()?,
                }),
            },
            ChangeRequest::Reject { proposal, reason } => Ok(DocumentAction::Rejected {
                proposal: open(proposal)?.id.clone(),
                reason: reason.to_owned(),
            }),
            ChangeRequest::Retire => current
                .map(|_| DocumentAction::Retired)
                .ok_or_else(|| MemoryError::not_found("document", name)),
            ChangeRequest::Erase => self
                .document(scope, name)
                .map(|_| DocumentAction::Erased)
                .ok_or_else(|| MemoryError::not_found("document", name)),
        }
    }

    pub fn apply(&mut self, change: DocumentChange) {
        let DocumentChange { id, at, author, scope, name, action } = change.clone();
        let ScopeDocuments { documents, pending } = self.scopes.entry(scope.clone()).or_default();
        let document = documents.entry(name.clone()).or_default();
        let replaces = document.in_force().map(|version| version.version);
        if let Some(last) = document.versions.last_mut() {
            last.in_force &=
                matches!(action, DocumentAction::Proposed { .. } | DocumentAction::Rejected { .. });
        }
        document.is_erased = action == DocumentAction::Erased;
        let mut add_version = |id, kind, version| {
            let (name, by) = (name.clone(), author.caller.clone());
            document.versions.push(DocumentVersion {
                name,
                version,
                kind,
                at,
                by,
                id,
                in_force: true,
                text: None,
            });
        };
        match action {
            DocumentAction::Written { kind, version } => {
                add_version(id.clone(), kind, version);
                document.text_ids.push(id);
            }
            DocumentAction::Approved { proposal, kind, version } => {
                pending.retain(|open| open.id != proposal);
                add_version(proposal, kind, version);
            }
            DocumentAction::Proposed { kind } => {
                document.text_ids.push(id.clone());
                pending.push(Proposal { id, scope, name, kind, at, author, replaces, text: None });
            }
            DocumentAction::Rejected { proposal, .. } => {
                pending.retain(|open| open.id != proposal);
                document.rejections.push(self.changes.len());
            }
            DocumentAction::Retired => {}
            DocumentAction::Erased => {
                pending.retain(|open| open.name != name);
                document.rejections.iter().for_each(|position| self.changes[*position].erase_reason());
            }
        }
        self.positions.insert(change.id.clone(), self.changes.len());
        self.changes.push(change);
    }

    fn documents(&self, scope: &Scope) -> impl Iterator<Item = (&String, &Document)> {
        self.scopes.get(scope).into_iter().flat_map(|scope_state| &scope_state.documents)
    }

    fn document(&self, scope: &Scope, name: &str) -> Option<&Document> {
        self.scopes.get(scope)?.documents.get(name)
    }
}

impl Document {
    fn in_force(&self) -> Option<&DocumentVersion> {
        self.versions.last().filter(|version| version.in_force)
    }
}

//! What the log adds up to, and which changes it allows. It does no I/O.

use std::collections::{BTreeMap, HashMap};

use orkas_core::run::{Millis, Scope};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::change::{Act, Author, Change, Genre};
use crate::memory::{MemoryError, Result};

const MOST_IN_FORCE: usize = 1000;
const MOST_PENDING: usize = 100;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = DocumentVersion)]
pub struct Version {
    pub name: String,
    /// Counts from 1.
    pub version: u32,
    pub kind: Genre,
    pub at: Millis,
    /// Who wrote or approved it.
    pub by: String,
    /// That of the change which brought its text.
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
    pub kind: Genre,
    pub at: Millis,
    #[serde(flatten)]
    pub author: Author,
    /// The version that was in force when it was made.
    pub replaces: Option<u32>,
    pub text: Option<String>,
}

pub enum Wish<'a> {
    Write(Genre),
    Propose(Genre),
    Approve(&'a str),
    Reject { proposal: &'a str, reason: &'a str },
    Retire,
    Erase,
}

#[derive(Default)]
struct Document {
    versions: Vec<Version>,
    /// Of its versions and proposals.
    text_ids: Vec<String>,
    /// The places in the log at which its proposals were rejected.
    rejections: Vec<usize>,
    is_erased: bool,
}

#[derive(Default)]
struct Shelf {
    documents: BTreeMap<String, Document>,
    pending: Vec<Proposal>,
}

/// Its versions and proposals have no text.
#[derive(Default)]
pub struct Index {
    changes: Vec<Change>,
    places: HashMap<String, usize>,
    shelves: BTreeMap<Scope, Shelf>,
}

impl Index {
    pub fn changes(&self) -> &[Change] {
        &self.changes
    }

    pub fn change(&self, id: &str) -> Option<&Change> {
        self.places.get(id).map(|place| &self.changes[*place])
    }

    /// In order of name.
    pub fn in_force(&self, scope: &Scope) -> impl Iterator<Item = &Version> {
        self.documents(scope).filter_map(|(_, document)| document.in_force())
    }

    pub fn current(&self, scope: &Scope, name: &str) -> Option<&Version> {
        self.document(scope, name)?.in_force()
    }

    /// Of all that was ever written or proposed.
    pub fn names(&self, scope: &Scope) -> Vec<String> {
        self.documents(scope).map(|(name, _)| name.clone()).collect()
    }

    /// Those that have a document or a proposal which is not erased.
    pub fn scopes(&self) -> impl Iterator<Item = &Scope> {
        let has_text = |shelf: &Shelf| shelf.documents.values().any(|document| !document.is_erased);
        self.shelves.iter().filter(move |(_, shelf)| has_text(shelf)).map(|(scope, _)| scope)
    }

    pub fn versions(&self, scope: &Scope, name: &str) -> Result<&[Version]> {
        let versions = self.document(scope, name).map(|document| &document.versions[..]);
        versions.filter(|versions| !versions.is_empty()).ok_or_else(|| no_document(name))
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
        self.shelves.values().flat_map(|shelf| &shelf.pending)
    }

    pub fn decide(&self, scope: &Scope, name: &str, wish: &Wish<'_>) -> Result<Act> {
        let current = self.current(scope, name).map(|version| version.version);
        let next = || {
            if current.is_none() && self.in_force(scope).count() >= MOST_IN_FORCE {
                return Err(MemoryError::Invalid(format!("a scope holds at most {MOST_IN_FORCE} documents")));
            }
            Ok(self.document(scope, name).map_or(0, |document| document.versions.len() as u32) + 1)
        };
        let pending = self.shelves.get(scope).map_or(&[][..], |shelf| &shelf.pending);
        let open = |id: &str| {
            let found = pending.iter().find(|proposal| proposal.id == id);
            found.ok_or_else(|| MemoryError::Conflict(format!("proposal {id} has been settled already")))
        };
        match *wish {
            Wish::Write(kind) => Ok(Act::Written { kind, version: next()? }),
            Wish::Propose(_) if pending.len() >= MOST_PENDING => Err(MemoryError::Conflict(format!(
                "{MOST_PENDING} proposals wait in this scope already; a person must settle some"
            ))),
            Wish::Propose(kind) => Ok(Act::Proposed { kind }),
            Wish::Approve(id) => match open(id)? {
                proposal if proposal.replaces != current => Err(MemoryError::Conflict(format!(
                    "{name:?} has changed since this was proposed; reject it, and write what should stand"
                ))),
                proposal => {
                    Ok(Act::Approved { proposal: id.to_owned(), kind: proposal.kind, version: next()? })
                }
            },
            Wish::Reject { proposal, reason } => {
                Ok(Act::Rejected { proposal: open(proposal)?.id.clone(), reason: reason.to_owned() })
            }
            Wish::Retire => current.map(|_| Act::Retired).ok_or_else(|| no_document(name)),
            Wish::Erase => self.document(scope, name).map(|_| Act::Erased).ok_or_else(|| no_document(name)),
        }
    }

    pub fn apply(&mut self, change: Change) {
        let Change { id, at, author, scope, name, act } = change.clone();
        let Shelf { documents, pending } = self.shelves.entry(scope.clone()).or_default();
        let document = documents.entry(name.clone()).or_default();
        let replaces = document.in_force().map(|version| version.version);
        if let Some(last) = document.versions.last_mut() {
            last.in_force &= matches!(act, Act::Proposed { .. } | Act::Rejected { .. });
        }
        document.is_erased = act == Act::Erased;
        let mut add_version = |id, kind, version| {
            let (name, by) = (name.clone(), author.caller.clone());
            document.versions.push(Version { name, version, kind, at, by, id, in_force: true, text: None });
        };
        match act {
            Act::Written { kind, version } => {
                add_version(id.clone(), kind, version);
                document.text_ids.push(id);
            }
            Act::Approved { proposal, kind, version } => {
                pending.retain(|open| open.id != proposal);
                add_version(proposal, kind, version);
            }
            Act::Proposed { kind } => {
                document.text_ids.push(id.clone());
                pending.push(Proposal { id, scope, name, kind, at, author, replaces, text: None });
            }
            Act::Rejected { proposal, .. } => {
                pending.retain(|open| open.id != proposal);
                document.rejections.push(self.changes.len());
            }
            Act::Retired => {}
            Act::Erased => {
                pending.retain(|open| open.name != name);
                document.rejections.iter().for_each(|place| self.changes[*place].erase_reason());
            }
        }
        self.places.insert(change.id.clone(), self.changes.len());
        self.changes.push(change);
    }

    fn documents(&self, scope: &Scope) -> impl Iterator<Item = (&String, &Document)> {
        self.shelves.get(scope).into_iter().flat_map(|shelf| &shelf.documents)
    }

    fn document(&self, scope: &Scope, name: &str) -> Option<&Document> {
        self.shelves.get(scope)?.documents.get(name)
    }
}

impl Document {
    fn in_force(&self) -> Option<&Version> {
        self.versions.last().filter(|version| version.in_force)
    }
}

fn no_document(name: &str) -> MemoryError {
    MemoryError::NotFound(format!("this scope has no document {name:?}"))
}

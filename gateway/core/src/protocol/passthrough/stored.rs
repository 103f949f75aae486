//! What a call on a collection of stored objects names in its path, and what its reply shows.

use http::{HeaderMap, Method, header};

use super::list::id_of;
use super::{MESSAGE_BATCHES, STORED_CHATS, is_id};
use crate::json::Json;
use crate::protocol::object::ObjectKind;
use crate::protocol::references::{Reference, ReferenceKind, References, is_built_in_skill, places};

/// A collection of objects that the provider keeps in its account, or one of those objects.
#[derive(Debug, PartialEq, Eq)]
pub struct StoredEndpoint<'a> {
    pub collection: &'static str,
    /// The segments that follow. Ids and the names of what is below them take turns.
    pub below: Vec<&'a str>,
    pub starts_job: bool,
}

/// A form that has no place for an id, so that it can be handed on as it arrives.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum UploadKind {
    /// A whole file, which may hold a batch's requests.
    File,
    Other,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReplyKind {
    /// The JSON of an object, or of a page of them.
    Description,
    /// Server-sent events that are each a description.
    Events,
    BatchResults,
    /// Bytes that a client may have written, so that no id in them counts.
    Content,
}

/// Which of the ids in a description are those of objects that the caller made.
#[derive(Clone, Copy)]
pub struct NewObjects {
    is_created: bool,
    /// Whether it describes a container's files, which the container makes by itself.
    are_members: bool,
}

impl StoredEndpoint<'_> {
    pub fn returns_message_batches(&self) -> bool {
        self.collection == MESSAGE_BATCHES && matches!(self.below[..], [] | [_] | [_, "cancel"])
    }

    pub fn starts_batch(&self) -> bool {
        self.starts_job && self.below.is_empty() && matches!(self.collection, "/batches" | MESSAGE_BATCHES)
    }

    /// Returns the reference to one of the collection's objects.
    pub fn member(&self, id: &str) -> Reference {
        let kind = match self.collection {
            STORED_CHATS => ReferenceKind::History(ObjectKind::Completion),
            "/skills" if is_built_in_skill(id) => ReferenceKind::Mention,
            _ => ReferenceKind::Object,
        };
        Reference::new(kind, id)
    }

    /// Returns the object that the call acts on.
    pub fn subject(&self) -> Option<Reference> {
        Some(self.member(self.below.first()?))
    }

    /// Returns all that the path names. A provider finds a run or a message only below its own parent, so
    /// those need no owner. A vector store's files are the account's.
    pub fn references(&self) -> References {
        let mut references = References::default();
        if let Some(subject) = self.subject() {
            references.add(subject.kind, &subject.id);
        }
        for pair in self.below.get(1..).unwrap_or_default().chunks_exact(2) {
            match (self.collection, pair[0]) {
                ("/vector_stores", "files") => references.add(ReferenceKind::Object, pair[1]),
                // A version's number is not unique in the account.
                (_, "versions") => {}
                _ => references.add(ReferenceKind::Mention, pair[1]),
            }
        }
        references
    }

    pub fn changes_subject(&self, method: &Method) -> bool {
        method != Method::GET
            && !(method == Method::POST && matches!(self.below[..], [_, "search" | "remix"]))
    }

    pub fn upload_kind(&self, method: &Method) -> Option<UploadKind> {
        match (self.collection, &self.below[..]) {
            _ if method != Method::POST => None,
            ("/files", []) => Some(UploadKind::File),
            ("/uploads", [_, "parts"]) | ("/skills", [] | [_, "versions"]) => Some(UploadKind::Other),
            _ => None,
        }
    }

    /// `is_batch_output` says whether the subject is a file that a batch wrote.
    pub fn reply_kind(&self, method: &Method, reply: &HeaderMap, is_batch_output: bool) -> ReplyKind {
        let content_type = reply.get(header::CONTENT_TYPE).map_or(&[][..], |value| value.as_bytes());
        match (self.collection, &self.below[..]) {
            (MESSAGE_BATCHES, [_, "results"]) => ReplyKind::BatchResults,
            ("/files", [_, "content"]) if is_batch_output => ReplyKind::BatchResults,
            (_, [_, .., "content"]) => ReplyKind::Content,
            _ if content_type.starts_with(b"text/event-stream") => ReplyKind::Events,
            _ if method == Method::POST || content_type.starts_with(b"application/json") => {
                ReplyKind::Description
            }
            _ => ReplyKind::Content,
        }
    }

    pub fn new_objects(&self, method: &Method) -> NewObjects {
        // A call on an id below the subject changes what is there, and must not make an id with no owner the caller's.
        let is_created = method == Method::POST && self.below.len() <= 2 && !self.below.contains(&"versions");
        let are_members = self.collection == "/containers" && self.below.get(1) == Some(&"files");
        NewObjects { is_created, are_members }
    }

    /// Returns the path of the object that a call on the collection itself has made.
    pub fn path_of_new_object(&self, method: &Method, reply: &[u8]) -> Option<String> {
        let id = id_of(Json::parse(reply).ok()?);
        (method == Method::POST && self.below.is_empty() && is_id(&id))
            .then(|| format!("{}/{id}", self.collection))
    }
}

impl NewObjects {
    pub fn read(self, description: &[u8]) -> References {
        let mut objects = References::default();
        let Some((json, [kind, page])) = Json::parse_object(description, ["object", "data"]) else {
            return objects;
        };
        // A run repeats the resources of its assistant, which may be a shared one.
        objects.read(json, if kind.is("thread.run") { &places::JOB_REPLY } else { &places::ASSISTANT_REPLY });
        if self.is_created || self.are_members {
            objects.add(ReferenceKind::Object, &id_of(json));
        }
        if self.are_members {
            page.items().for_each(|file| objects.add(ReferenceKind::Object, &id_of(file)));
        }
        objects
    }
}

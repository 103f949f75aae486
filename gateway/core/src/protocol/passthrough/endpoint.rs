//! The endpoints that are passed on. Only those listed are, so a provider's administration is out of
//! reach, and so is every other spelling of a metered endpoint.

use http::{HeaderMap, Method};

use super::StoredEndpoint;
use crate::protocol::object::{ObjectKind, ObjectRef};
use crate::protocol::references::{Reference, ReferenceKind};

const MODEL_CALLS: [&str; 7] = [
    "/audio/speech",
    "/audio/transcriptions",
    "/audio/translations",
    "/images/edits",
    "/images/generations",
    "/images/variations",
    "/moderations",
];

const DATA: [&str; 6] = ["/files", "/uploads", "/vector_stores", "/containers", "/skills", STORED_CHATS];
/// Objects in these collections run models. One whose path begins with another's comes before that.
const JOBS: [&str; 11] = [
    "/batches",
    MESSAGE_BATCHES,
    "/fine_tuning/jobs",
    "/videos/characters",
    "/videos/edits",
    "/videos/extensions",
    "/videos",
    "/evals",
    "/assistants",
    "/threads/runs",
    "/threads",
];
pub const STORED_CHATS: &str = "/chat/completions";
pub const MESSAGE_BATCHES: &str = "/messages/batches";

#[derive(Debug, PartialEq, Eq)]
pub enum Endpoint<'a> {
    /// One call to a model, which leaves nothing behind.
    Model(&'static str),
    Stored(StoredEndpoint<'a>),
}

impl<'a> Endpoint<'a> {
    pub fn find(method: &Method, path: &'a str) -> Option<Self> {
        let is_post = method == Method::POST;
        if let Some(path) = MODEL_CALLS.into_iter().find(|known| is_post && *known == path) {
            return Some(Self::Model(path));
        }
        let (collection, below) = DATA.into_iter().chain(JOBS).find_map(|collection| {
            let mut segments = path.strip_prefix(collection)?.split('/');
            (segments.next() == Some("")).then(|| (collection, segments.collect::<Vec<_>>()))
        })?;
        let is_served =
            matches!(*method, Method::GET | Method::DELETE) || (is_post && collection != STORED_CHATS);
        let starts_job = is_post && JOBS.contains(&collection) && below.get(1..) != Some(&["cancel"]);
        let is_served = is_served && below.iter().all(|segment| is_id(segment));
        is_served.then_some(Self::Stored(StoredEndpoint { collection, below, starts_job }))
    }
}

/// Returns the id by which a later edit can continue from this reply's images.
pub fn stored_image_edit(path: &str, reply: &HeaderMap) -> Option<Reference> {
    let id = reply.get("x-request-id").filter(|_| path == "/images/edits")?.to_str().ok()?;
    Some(Reference::new(ReferenceKind::ImageRequest, id))
}

/// Returns the response or conversation that a call acts on, if it has one yet, or `None` for no such call.
pub fn stored_response_subject(method: &Method, path: &str) -> Option<Option<ObjectRef>> {
    let segments: Vec<_> = path.split('/').skip(1).take(5).collect();
    let (kind, id) = match (method.as_str(), &segments[..]) {
        _ if !segments.iter().all(|segment| is_id(segment)) => return None,
        ("POST", ["conversations"]) => return Some(None),
        ("GET" | "DELETE", ["responses", id])
        | ("GET", ["responses", id, "input_items"])
        | ("POST", ["responses", id, "cancel"]) => (ObjectKind::Response, id),
        ("GET" | "POST" | "DELETE", ["conversations", id])
        | ("GET" | "POST", ["conversations", id, "items"])
        | ("GET" | "DELETE", ["conversations", id, "items", _]) => (ObjectKind::Conversation, id),
        _ => return None,
    };
    Some(Some(ObjectRef { kind, id: (*id).to_owned() }))
}

/// Returns the item that a path such as `/conversations/ID/items/ID` ends in.
pub fn conversation_item(path: &str) -> Option<Reference> {
    Some(Reference::new(ReferenceKind::History(ObjectKind::Item), path.split('/').nth(4)?))
}

/// Whether every server reads `segment` as one segment of a path, and as it stands.
pub fn is_id(segment: &str) -> bool {
    segment.starts_with(|first: char| first.is_ascii_alphanumeric())
        && segment.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.=+:".contains(&byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_spelling_leaves_the_listed_endpoints() {
        for path in [
            "/files/../chat/completions",
            "/files/%2e%2e/chat/completions",
            "/files/x%2F..%2F..%2Fembeddings",
            "/files/..;/embeddings",
            "/files/x\\..\\embeddings",
            "/files//x",
            "/filesystem",
            "/chat/completions/",
            "/chat/completions/x",
            "//chat/completions",
            "/Chat/Completions",
            "/engines/m/completions",
            "/organization/admin_api_keys",
            "/fine_tuning/checkpoints/c/permissions",
            "/realtime/client_secrets",
        ] {
            assert_eq!(Endpoint::find(&Method::POST, path), None, "{path}");
        }
        let cancel =
            StoredEndpoint { collection: "/batches", below: vec!["batch_1", "cancel"], starts_job: false };
        assert_eq!(Endpoint::find(&Method::POST, "/batches/batch_1/cancel"), Some(Endpoint::Stored(cancel)));
    }
}

//! The endpoints that are passed on. Only those listed are, so a provider's administration is out of
//! reach, and so is every other spelling of a metered endpoint.

use http::Method;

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
/// What is stored in these runs models that the gateway does not see named.
const JOBS: [&str; 7] =
    ["/batches", MESSAGE_BATCHES, "/fine_tuning/jobs", "/videos", "/evals", "/assistants", "/threads"];
pub const STORED_CHATS: &str = "/chat/completions";
pub const MESSAGE_BATCHES: &str = "/messages/batches";

#[derive(Debug, PartialEq, Eq)]
pub enum Endpoint<'a> {
    /// One call to a model, which leaves nothing behind.
    Model(&'static str),
    Stored(Stored<'a>),
}

/// Something that the provider keeps in its account.
#[derive(Debug, PartialEq, Eq)]
pub struct Stored<'a> {
    pub collection: &'static str,
    /// The segments that follow, of which the first is an object's id.
    pub below: Vec<&'a str>,
    pub starts_job: bool,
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
        (is_served && below.iter().all(|segment| is_plain(segment))).then_some(Self::Stored(Stored {
            collection,
            below,
            starts_job,
        }))
    }
}

/// Whether every server reads it as it stands.
fn is_plain(segment: &str) -> bool {
    segment.starts_with(|first: char| first.is_ascii_alphanumeric())
        && segment.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.:".contains(letter))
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
        let cancel = Stored { collection: "/batches", below: vec!["batch_1", "cancel"], starts_job: false };
        assert_eq!(Endpoint::find(&Method::POST, "/batches/batch_1/cancel"), Some(Endpoint::Stored(cancel)));
    }
}

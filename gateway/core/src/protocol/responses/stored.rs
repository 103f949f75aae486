//! What a request names of the things that a provider keeps, and what a reply adds to them.

use orkas_shared::tokens::Tokens;

use crate::catalogue::ServiceTier;
use crate::json::{Document, Json};
use crate::protocol::object::{ObjectKind, ObjectRef};
use crate::protocol::{openai, service_tier};
use crate::usage::Usage;

/// Stored items are sized from their JSON, on the high side.
const BYTES_PER_TOKEN: usize = 3;

pub fn is_background(request: &Document) -> bool {
    request.get("background").is_true()
}

/// Whether the provider keeps the response and its items.
pub fn is_kept(request: &Document) -> bool {
    request.get("store").raw() != b"false" || is_background(request) || !request.get("conversation").is_null()
}

/// Whether the provider puts a history of its own before the input.
pub fn continues(request: &Document) -> bool {
    ["previous_response_id", "conversation"].iter().any(|field| !request.get(field).is_null())
}

/// What `request` has the provider load, and then the newest of its encrypted items.
pub fn references(request: &Document) -> Vec<ObjectRef> {
    let conversation = request.get("conversation");
    let histories = [
        name(ObjectKind::Response, request.get("previous_response_id")),
        name(ObjectKind::Conversation, conversation.get("id").present().unwrap_or(conversation)),
    ];
    let (mut names, mut newest): (Vec<_>, _) = (histories.into_iter().flatten().collect(), Json::NULL);
    for item in ["input", "items"].iter().flat_map(|list| request.items(list)) {
        let item = Item::of(request.item(item));
        names.extend(name(ObjectKind::Item, item.id).filter(|_| item.is_loaded_by_id()));
        newest = item.encrypted.present().unwrap_or(newest);
    }
    names.extend(name(ObjectKind::Encrypted, newest));
    names
}

/// What one reply, or one event, shows of the things that the provider keeps.
#[derive(Default)]
pub struct StoredReply {
    /// A response or a conversation.
    pub object: Option<ObjectRef>,
    /// Whether that is a response which has ended, well or not.
    pub has_ended: bool,
    pub usage: Option<Usage>,
    pub service_tier: Option<ServiceTier>,
    /// Each with the input that it would add to a call.
    pub items: Vec<(ObjectRef, Tokens)>,
}

/// Of a response that is not kept, only the items that a client may send back by name are listed.
pub fn read_reply(data: &[u8], is_kept: bool) -> StoredReply {
    let root = Json::parse(data).unwrap_or(Json::NULL);
    let [event, response, item] = root.pick(["type", "response", "item"]);
    let item = item.present().filter(|_| event.is("response.output_item.done"));
    let [id, object, status, usage, output, list, tier] = response.present().unwrap_or(root).pick([
        "id",
        "object",
        "status",
        "usage",
        "output",
        "data",
        "service_tier",
    ]);
    let thought = Tokens(usage.get("output_tokens_details").get("reasoning_tokens").as_u64().unwrap_or(0));
    let mut items = Vec::new();
    for json in output.items().chain(list.items()).chain(item) {
        let item = Item::of(json);
        let size =
            if item.kind.is("reasoning") { thought.max(size_of(json.raw())) } else { size_of(json.raw()) };
        items.extend(
            name(ObjectKind::Item, item.id).filter(|_| is_kept || item.is_loaded_by_id()).zip(Some(size)),
        );
        items.extend(name(ObjectKind::Encrypted, item.encrypted).zip(Some(Tokens::ZERO)));
    }
    let kind = if object.is("conversation") { ObjectKind::Conversation } else { ObjectKind::Response };
    // An item that is read on its own has an id too, and a `type` with no `response` beside it.
    let is_object = is_kept && (event.is_null() || response.is_object());
    let (usage, is_running) = (openai::usage(usage), status.is("queued") || status.is("in_progress"));
    let has_ended = !is_running && (status.is_string() || usage.is_some());
    StoredReply {
        object: name(kind, id).filter(|_| is_object),
        has_ended,
        usage,
        service_tier: service_tier(tier),
        items,
    }
}

pub fn size_of(items: &[u8]) -> Tokens {
    Tokens(items.len().div_ceil(BYTES_PER_TOKEN) as u64)
}

fn name(kind: ObjectKind, id: Json<'_>) -> Option<ObjectRef> {
    Some(ObjectRef { kind, id: id.text().filter(|id| !id.is_empty())?.into_owned() })
}

struct Item<'a> {
    kind: Json<'a>,
    id: Json<'a>,
    encrypted: Json<'a>,
    /// What it says, asks or returns, in whichever field its type has for that.
    substance: [Json<'a>; 4],
}

impl<'a> Item<'a> {
    fn of(item: Json<'a>) -> Self {
        let [kind, id, encrypted, substance @ ..] =
            item.pick(["type", "id", "encrypted_content", "content", "arguments", "input", "output"]);
        Self { kind, id, encrypted, substance }
    }

    /// Whether a provider would look up its id, where other items carry all that they stand for.
    fn is_loaded_by_id(&self) -> bool {
        let is_filled = |value: Json<'_>| value.is_string() || value.items().next().is_some();
        match self.kind.text().as_deref() {
            Some("reasoning" | "compaction" | "compaction_summary") => {
                self.encrypted.is("") || !(self.encrypted.is_string() || is_filled(self.substance[0]))
            }
            None | Some("message" | "function_call" | "custom_tool_call") => {
                !self.substance.into_iter().any(is_filled)
            }
            // Clients write these, and some give them ids of their own.
            Some(kind) if kind.ends_with("_output") => false,
            Some("mcp_approval_response" | "additional_tools" | "compaction_trigger") => false,
            Some(_) => true,
        }
    }
}

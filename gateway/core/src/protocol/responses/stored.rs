//! What a request names of the objects that a provider keeps, and what a reply adds to them.

use memchr::memmem;
use orkas_shared::tokens::Tokens;

use super::ResponsesDecoder;
use crate::catalogue::ServiceTier;
use crate::json::{Document, Json};
use crate::pricing::UsageDetails;
use crate::protocol::object::{ObjectKind, ObjectRef, StoredObject};
use crate::protocol::references::{field_name, is_same_name};
use crate::protocol::reply::{EventSink, ReplyEvent, ReplyReader};
use crate::protocol::request::{Maker, Opaque};
use crate::protocol::usage_details;
use crate::provider::Api;
use crate::usage::Usage;

/// Stored items are sized from their JSON, on the high side.
const BYTES_PER_TOKEN: usize = 3;
const ITEM_FIELDS: [&str; 7] = ["type", "id", "encrypted_content", "content", "arguments", "input", "output"];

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

pub fn conversation(request: &Document) -> Option<ObjectRef> {
    let conversation = request.get("conversation");
    name(ObjectKind::Conversation, conversation.get("id").present().unwrap_or(conversation))
}

pub fn newest_encrypted(request: &Document) -> Option<ObjectRef> {
    let field = memmem::Finder::new(r#""encrypted_content""#);
    let items = request.items("input").iter().rev().map(|item| request.item(item));
    let mut candidates = items.filter(|item| field.find(item.raw()).is_some());
    candidates.find_map(|item| name(ObjectKind::Encrypted, item.get("encrypted_content")))
}

/// Whether a provider would look up an item's id, or might if it obeyed another copy or spelling of a field.
pub fn may_be_loaded_by_id(item: Json<'_>) -> bool {
    let mut is_given = [false; ITEM_FIELDS.len()];
    for (name, _) in item.fields() {
        let folded = field_name(name);
        if let Some(at) = ITEM_FIELDS.iter().position(|known| is_same_name(&folded, known))
            && (std::mem::replace(&mut is_given[at], true) || !name.is(ITEM_FIELDS[at]))
        {
            return true;
        }
    }
    ResponseItem::of(item).is_loaded_by_id()
}

/// What one reply, or one event, shows of the objects that the provider keeps.
#[derive(Default)]
pub struct StoredReply {
    /// A response or a conversation.
    pub object: Option<ObjectRef>,
    /// Whether that is a response which has ended, well or not.
    pub has_ended: bool,
    pub usage: Option<Usage>,
    pub service_tier: Option<ServiceTier>,
    pub details: UsageDetails,
    /// Each with the input that it would add to a call.
    pub items: Vec<(ObjectRef, Tokens)>,
}

/// Of a response that is not kept, only the items that a client may send back by name are listed.
pub fn read_reply(data: &[u8], is_kept: bool) -> StoredReply {
    let mut stored = StoredReply::default();
    ReplyReader::new(Box::new(ResponsesDecoder::default())).whole(data, |event| match event {
        ReplyEvent::Stored(item) if item.kind == ObjectKind::Item && (is_kept || item.is_loaded_by_id) => {
            stored.items.extend(name(ObjectKind::Item, item.id).zip(Some(item.tokens)));
        }
        ReplyEvent::Stored(object) if is_kept => stored.object = name(object.kind, object.id),
        ReplyEvent::Opaque(state) => {
            stored.items.extend(name(ObjectKind::Encrypted, state.value).zip(Some(Tokens::ZERO)))
        }
        ReplyEvent::Usage(usage) => stored.usage = Some(usage),
        ReplyEvent::ServiceTier(tier) => stored.service_tier = Some(tier),
        ReplyEvent::UsageReport { .. } => usage_details::add_event(&mut stored.details, event),
        ReplyEvent::Stop(_) => stored.has_ended = true,
        _ => {}
    });
    stored
}

/// Emits a response or a conversation, given its `object` field.
pub(super) fn emit_object(object: Json<'_>, id: Json<'_>, out: &mut EventSink<'_>) {
    let kind = if object.is("conversation") { ObjectKind::Conversation } else { ObjectKind::Response };
    out.emit(ReplyEvent::Stored(StoredObject { kind, id, tokens: Tokens::ZERO, is_loaded_by_id: true }));
}

/// `usage` is the report of the item's response, if that is known.
pub(super) fn emit_item(json: Json<'_>, usage: Json<'_>, out: &mut EventSink<'_>) {
    let (item, mut tokens) = (ResponseItem::of(json), size_of(json.raw()));
    if item.kind.is("reasoning") {
        let reported = usage.get("output_tokens_details").get("reasoning_tokens").as_u64();
        tokens = tokens.max(Tokens(reported.unwrap_or(0)));
    }
    let is_loaded_by_id = item.is_loaded_by_id();
    out.emit(ReplyEvent::Stored(StoredObject {
        kind: ObjectKind::Item,
        id: item.id,
        tokens,
        is_loaded_by_id,
    }));
    if item.encrypted.has_text() {
        out.emit(ReplyEvent::Opaque(Opaque { maker: Maker::Vendor(Api::OpenAi), value: item.encrypted }));
    }
}

pub fn size_of(items: &[u8]) -> Tokens {
    Tokens(items.len().div_ceil(BYTES_PER_TOKEN) as u64)
}

fn name(kind: ObjectKind, id: Json<'_>) -> Option<ObjectRef> {
    Some(ObjectRef { kind, id: id.text().filter(|id| !id.is_empty())?.into_owned() })
}

struct ResponseItem<'a> {
    kind: Json<'a>,
    id: Json<'a>,
    encrypted: Json<'a>,
    /// Its content, arguments, input or output, whichever its type has.
    payload: [Json<'a>; 4],
}

impl<'a> ResponseItem<'a> {
    fn of(item: Json<'a>) -> Self {
        let [kind, id, encrypted, payload @ ..] = item.pick(ITEM_FIELDS);
        Self { kind, id, encrypted, payload }
    }

    /// Whether a provider would look up its id, because the item does not carry its own content.
    fn is_loaded_by_id(&self) -> bool {
        let is_filled = |value: Json<'_>| value.is_string() || value.items().next().is_some();
        match self.kind.text().as_deref() {
            Some("reasoning" | "compaction" | "compaction_summary") => {
                self.encrypted.is("") || !(self.encrypted.is_string() || is_filled(self.payload[0]))
            }
            None | Some("message" | "function_call" | "custom_tool_call") => {
                !self.payload.into_iter().any(is_filled)
            }
            // Clients write these, and some give them ids of their own.
            Some(kind) if kind.ends_with("_output") => false,
            Some("mcp_approval_response" | "additional_tools" | "compaction_trigger") => false,
            Some(_) => true,
        }
    }
}

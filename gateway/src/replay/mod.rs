//! Replays recorded conversations call by call, to show what compression would have done to them.

mod bill;
pub mod logs;
mod options;
mod report;
mod request;
mod totals;

use logs::{LoggedApi, LoggedCall, LoggedHistory};
pub use options::ReplayOptions;
use orkas_shared::tokens::Tokens;
pub use report::ReplayReport;
pub use request::ReplayedCall;
pub use totals::ReplayTotals;

use bill::RequestSize;
use orkas_gateway_core::context::Compressor;
use orkas_gateway_core::fingerprint::Fingerprint;
use orkas_gateway_core::json::{Document, ItemHints};
use orkas_gateway_core::protocol::Protocol;
use orkas_gateway_core::protocol::chat::Chat;
use orkas_gateway_core::protocol::conversation::Conversation;
use orkas_gateway_core::protocol::counts::CountCache;
use orkas_gateway_core::protocol::history::Role;
use orkas_gateway_core::protocol::messages::Messages;
use orkas_gateway_core::protocol::responses::Responses;

const REMEMBERED_MESSAGES: usize = 100_000;
const CHECKPOINT_BYTES: usize = 128 << 20;

/// Calls `each` with every call of `log` that `is_wanted`, and with what would have been sent for it.
pub fn replay(
    log: &logs::LoggedConversation,
    options: &ReplayOptions,
    mut is_wanted: impl FnMut(&LoggedCall) -> bool,
    mut each: impl FnMut(ReplayedCall<'_>),
) -> Result<(), String> {
    let protocol: &dyn Protocol = match log.api {
        LoggedApi::Chat => &Chat,
        LoggedApi::Messages => &Messages,
        LoggedApi::Responses => &Responses::Create,
    };
    let format = protocol.history().ok_or("its API has no history")?;
    // These caches last for one conversation, so that memory does not grow with the number of conversations.
    let (compressor, counts) = (Compressor::new(CHECKPOINT_BYTES), CountCache::new(REMEMBERED_MESSAGES));
    // The tool definitions and prompt that a client leaves out of its log, as its first logged usage shows.
    let mut unlogged_tokens = None;
    let mut previous = None;
    for history in &log.histories {
        let document = parse(history, log.api, protocol)?;
        for calls in history.calls.chunk_by(|one, next| one.model == next.model) {
            let applied = options.applied(log, calls[0].model.as_deref());
            let counting = applied.model.counting;
            let logged_frame = protocol.frame(&document, counting, &counts);
            let with_frame = |frame| Conversation::new(&document, format, counting, frame, &counts);
            if unlogged_tokens.is_none() {
                let first = calls.iter().find_map(|call| Some((call.length, call.usage?.input)));
                unlogged_tokens =
                    first.map(|(length, input)| input - with_frame(logged_frame).first(length).tokens());
            }
            let whole = with_frame(logged_frame + unlogged_tokens.unwrap_or_default());
            let (sizes, may_compress) = (sizes(&whole), protocol.may_compress(&document));
            let mut last_sent = None;
            for call in calls {
                let previous = previous.replace(call);
                if !is_wanted(call) {
                    continue;
                }
                let original = whole.first(call.length);
                let compress = || compressor.compress(&original, &applied.settings, applied.bounds);
                let compressed = (may_compress && !call.is_compaction).then(compress).flatten();
                let answer =
                    whole.outlines()[call.length..].iter().take_while(|it| it.role == Role::Assistant);
                let (size, answer) = (sizes[call.length], answer.map(|outline| outline.tokens).sum());
                let breaks_cache =
                    compressed.as_ref().zip(last_sent).is_some_and(|(now, last)| now.cached < last);
                last_sent = Some(compressed.as_ref().map_or(size.tokens, |sent| sent.tokens));
                let applied = &applied;
                each(ReplayedCall {
                    log,
                    history,
                    call,
                    previous,
                    applied,
                    original,
                    size,
                    answer,
                    compressed,
                    breaks_cache,
                });
            }
        }
    }
    Ok(())
}

fn parse(history: &LoggedHistory, api: LoggedApi, protocol: &dyn Protocol) -> Result<Document, String> {
    let body = history.body(api, None, history.messages.iter().map(|message| &**message));
    let document = Document::parse(body.into(), protocol.lists(), Fingerprint::default(), &ItemHints::new(1));
    document.map_err(|malformed| format!("the gateway would refuse it: {}", malformed.cause))
}

/// For each length, the size of the request with that many messages.
fn sizes(whole: &Conversation<'_>) -> Vec<RequestSize> {
    let mut size = RequestSize { tokens: whole.frame(), repeated: Tokens::ZERO };
    let (mut sizes, mut last_role, mut was_asked) = (vec![size], None, false);
    for outline in whole.outlines() {
        // The request before ended where the assistant last began.
        if was_asked && outline.role == Role::Assistant && last_role != Some(Role::Assistant) {
            size.repeated = size.tokens;
        }
        was_asked |= matches!(outline.role, Role::User | Role::Tool);
        size.tokens += outline.tokens;
        last_role = Some(outline.role);
        sizes.push(size);
    }
    sizes
}

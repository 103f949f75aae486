//! Records which key had which deployment store a chat completion, before the client sees its id.

use crate::gateway::Gateway;
use crate::govern::call::Call;
use crate::offload::{LARGE_BODY_BYTES, offload_if};
use crate::report::Report;
use crate::upstream::{ProviderReply, ReplyContent};
use orkas_gateway_core::protocol::Protocol;
use orkas_gateway_core::protocol::chat::{self, Chat};
use orkas_gateway_core::protocol::object::{Kind, Name};
use orkas_gateway_core::sse;

pub fn is_kept(call: &Call) -> bool {
    call.caller.guest == 0 && chat::is_stored(&call.document) && call.protocol.path() == Chat.path()
}

pub async fn record(gateway: &Gateway, call: &Call, answer: &ProviderReply, report: &Report) {
    let id = match &answer.content {
        ReplyContent::Whole(body, _) => {
            let body = body.clone();
            offload_if(body.len() > LARGE_BODY_BYTES, move || chat::id_in(&body)).await.ok().flatten()
        }
        ReplyContent::Stream(events) => {
            sse::events(events.opening()).find_map(|event| chat::id_in(&sse::data(event)?))
        }
    };
    if let Some(id) = id {
        let (_, origin) = super::answered_by(call, report);
        gateway.origins.record(&call.caller.key, &Name { kind: Kind::Completion, id }, origin).await;
    }
}

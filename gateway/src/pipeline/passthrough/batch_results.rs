//! A message batch names the provider's own address for its results, and Anthropic's SDKs would take the
//! gateway's key there. They resolve a bare path against their base URL, so it becomes one.

use super::endpoint::{MESSAGE_BATCHES, Stored};
use super::{Passed, Payload, whole};
use orkas_gateway_core::error::GatewayError;
use orkas_gateway_core::json::{self, Json};

pub fn are_named_by(stored: &Stored<'_>) -> bool {
    stored.collection == MESSAGE_BATCHES && matches!(stored.below[..], [] | [_] | [_, "cancel"])
}

/// Takes one batch, or a page of them.
pub async fn through_gateway(passed: Passed) -> Result<Passed, GatewayError> {
    Ok(whole(passed).await?.map(|body| {
        let Ok(reply) = Json::parse(&body) else { return Payload::Whole(body) };
        let (mut rewritten, mut at) = (Vec::new(), 0);
        for batch in reply.get("data").items().chain([reply]) {
            let [id, url] = batch.pick(["id", "results_url"]);
            let Some(id) = id.text().filter(|_| url.is_string()) else { continue };
            let start = url.raw().as_ptr().addr() - body.as_ptr().addr();
            let Some(before) = body.get(at..start) else { continue };
            rewritten.extend_from_slice(before);
            rewritten.extend(json::quote(&format!("/v1{MESSAGE_BATCHES}/{id}/results")).bytes());
            at = start + url.raw().len();
        }
        rewritten.extend_from_slice(&body[at..]);
        Payload::Whole(rewritten.into())
    }))
}

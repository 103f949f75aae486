//! Sends a copy of an admitted call to its route's shadow. The client's call never waits for it.

use std::sync::Arc;

use http_body_util::BodyExt;
use orkas_gateway_core::key::Caller;
use orkas_gateway_core::protocol::tool_calls;
use orkas_gateway_core::provider::headers::remove_credentials;
use orkas_gateway_core::route::Shadow;
use orkas_shared::headers;

use super::{ActiveCall, Call};
use crate::gateway::Gateway;
use crate::overload::{self, Tenant};
use crate::rollout::Trial;
use crate::telemetry::CallKind;

pub fn mirror(gateway: &Arc<Gateway>, call: &Call, active: &mut ActiveCall) {
    let Some(shadow) = call.route.shadow.as_ref() else { return };
    if !shadow.id.includes(call.conversation_hash(), shadow.share) {
        return;
    }
    let rollout = gateway.rollouts.active(shadow.id, &call.route);
    if !tool_calls::is_safe_to_repeat(&call.document) {
        return rollout.skip("side_effects");
    }
    // A copy keeps the request's body in memory, and must never be the reason that a client is shed.
    let has_memory = !overload::is_memory_half_full();
    let memory = gateway.rollouts.try_reserve_copy(call.document.bytes().len()).filter(|_| has_memory);
    let Some((slot, (memory, thread))) = rollout.try_acquire_copy(shadow.concurrent).zip(memory) else {
        return rollout.skip("busy");
    };

    let compared = tool_calls::are_offered(&call.document).then_some(call.protocol);
    let (trial, baseline) = Trial::of_shadow(compared);
    active.add_observer(trial);
    let (gateway, copy, stopping) = (gateway.clone(), Arc::new(copy(call, shadow)), thread.stopping());
    let (tenant, (_, body)) = (Tenant::of(&copy.caller), overload::current_request().unwrap_or_default());
    thread.spawn(async move {
        let _held = (slot, memory);
        let mut active = copy.begin(&gateway.metrics);
        let (trial, candidate) = Trial::of_shadow(compared);
        active.add_observer(trial);
        let compare = async {
            let mut reply = super::execute(&gateway, copy, active).await;
            while let Some(Ok(_)) = reply.frame().await {}
            drop(reply);
            if let (Ok(baseline), Ok(candidate)) = (baseline.await, candidate.await) {
                rollout.pair(&baseline, &candidate);
            }
        };
        stopping.run_until_cancelled(overload::serve_detached(tenant, body, compare)).await;
    });
}

/// The copy has the shadow's key, and neither the client's task nor its credential, so the client is not billed.
fn copy(original: &Call, shadow: &Shadow) -> Call {
    let mut copy = Call {
        kind: CallKind::Shadow,
        caller: Caller { key: shadow.key.clone(), ..original.caller.clone() },
        canary: None,
        holdout: None,
        ..original.clone()
    };
    copy.set_route(shadow.candidate.clone());
    copy.task = None;
    // With the same idempotency key, the provider would answer one of the two calls with the other's reply.
    copy.head.headers.remove(headers::IDEMPOTENCY_KEY);
    copy.head.headers.remove(headers::MEMORY);
    remove_credentials(&mut copy.head.headers);
    copy
}

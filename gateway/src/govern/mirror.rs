//! Sends a copy of an admitted call to its route's shadow. The client's call never waits for it.

use std::sync::Arc;

use http_body_util::BodyExt;

use super::call::{self, Call};
use super::{relay, reply, spread};
use crate::gateway::Gateway;
use crate::overload::Charge;
use crate::report::{Report, Trace};
use orkas_gateway_core::key::{Caller, Key};
use orkas_gateway_core::protocol::tool_calls;
use orkas_gateway_core::provider::headers;
use orkas_gateway_core::route::Route;
use orkas_gateway_core::route::Shadow;

pub fn start(gateway: &Arc<Gateway>, call: &Arc<Call>, shadow: &Shadow, report: &mut Report) {
    let history = call.protocol.lists().first().copied();
    if !shadow.id.takes(spread::conversation(call.task.as_ref(), &call.document, history), shadow.share) {
        return;
    }
    let live = gateway.rollouts.live(shadow.id, &call.route);
    if !tool_calls::is_safe_to_repeat(&call.document) {
        return live.skip("side_effects");
    }
    // A copy keeps the request's body in memory, and must never be why a client is shed.
    let is_roomy = Charge::default().would_fit(0, gateway.config.load().server.max_buffered_bytes / 2);
    let room = gateway.rollouts.room_to_mirror(call.document.bytes().len()).filter(|_| is_roomy);
    let Some((seat, (room, thread))) = live.seat(shadow.concurrent).zip(room) else {
        return live.skip("busy");
    };
    let has_tools = tool_calls::are_offered(&call.document);
    let baseline = report.trial.get_or_insert_default().listen(has_tools);
    let (gateway, original) = (gateway.clone(), call.clone());
    let (route, key, stopping) = (shadow.candidate.clone(), shadow.key.clone(), thread.stopping());
    thread.spawn(async move {
        let _held = (seat, room);
        let copy = copy(&gateway, original, route, key);
        let mut report = Report::aside(gateway.clone());
        (report.api, report.key, report.route) =
            ("shadow", Some(copy.caller.key.clone()), Some(copy.route.clone()));
        report.trace = Trace::of_errand(&copy.head.headers, copy.protocol.name());
        report.model.clone_from(&copy.ask.model);
        let candidate = report.trial.get_or_insert_default().listen(has_tools);
        let compare = async {
            send(&gateway, copy, report).await;
            if let (Ok(baseline), Ok(candidate)) = (baseline.await, candidate.await) {
                live.pair(&baseline, &candidate);
            }
        };
        stopping.run_until_cancelled(compare).await;
    });
}

/// It has the shadow's key, and neither the client's task nor its credential, so nothing bills the client for it.
fn copy(gateway: &Gateway, original: Arc<Call>, route: Arc<Route>, key: Arc<Key>) -> Arc<Call> {
    let Call { protocol, document, ask, task, .. } = &*original;
    let mut head = original.head.clone();
    // The provider would answer one of the two calls with the other's reply.
    head.headers.remove("idempotency-key");
    headers::remove_credentials(&mut head.headers);
    let conversation = || spread::conversation(task.as_ref(), document, protocol.lists().first().copied());
    Arc::new(Call {
        caller: Caller { key, guest: original.caller.guest },
        protocol: *protocol,
        head,
        document: document.clone(),
        ask: ask.clone(),
        candidates: call::candidates(&gateway.config.load(), &route, &ask.model, conversation),
        route,
        task: None,
        context_budget: original.context_budget,
        output_budget: original.output_budget,
        holdout: None,
    })
}

async fn send(gateway: &Arc<Gateway>, call: Arc<Call>, mut report: Report) {
    let mut body = match super::answer(gateway, &call, &mut report).await {
        Ok(answer) => relay::relay(answer, call.protocol, report),
        Err(evidence) => reply::failed(evidence, call.protocol, report),
    };
    while let Some(Ok(_)) = body.frame().await {}
}

//! The path of one request, from its first byte to its settled bill.

mod call;
mod count;
mod deliver;
mod fit;
mod linger;
mod mirror;
mod models;
mod outbound;
mod pass;
mod recall;
mod relay;
mod reply;
mod reserve;
mod spread;
mod stored;
mod summarize;

use std::sync::Arc;

use http::{HeaderMap, Method, Request};

pub use reply::{Reply, ReplyBody, json_reply};
pub use stored::Watches;

use crate::gateway::Gateway;
use crate::overload::{Shed, Upload};
use crate::report::{Report, Trace};
use crate::upstream::ProviderReply;
use call::Call;
use orkas_gateway_core::config::Config;
use orkas_gateway_core::error::GatewayError;
use orkas_gateway_core::failover::CallError;
use orkas_gateway_core::key::Caller;
use orkas_gateway_core::protocol::messages::CountTokens;
use orkas_gateway_core::protocol::{self, Protocol};

pub async fn handle(gateway: Arc<Gateway>, mut request: Request<Upload>) -> Reply {
    let config = gateway.config.load_full();
    let mut report = Report::begin(gateway.clone());
    report.trace = Trace::of_request(&mut request);
    let path = below_base(request.uri().path());
    match (request.method(), protocol::ALL.into_iter().find(|protocol| protocol.path() == path)) {
        (&Method::POST, Some(protocol)) => {
            report.api = protocol.name();
            match govern(&gateway, &config, protocol, request, &mut report).await {
                Ok(answer) => relay::relay(answer, protocol, report),
                Err(evidence) => reply::failed(evidence, protocol, report),
            }
        }
        (&Method::POST, _) if path == CountTokens.path() => {
            report.api = CountTokens.name();
            match Box::pin(count::count(&gateway, &config, request, &mut report)).await {
                Ok(count) => reply::whole(count, report),
                Err(evidence) => reply::failed(evidence, &CountTokens, report),
            }
        }
        (&Method::GET, _) if models::serves(path) => {
            let api = pass::api_of(path, request.headers());
            report.api = "models";
            match models::answer(&gateway, &config, api, request, &mut report).await {
                Ok(list) => reply::whole(list, report),
                Err(evidence) => reply::failed(evidence, protocol::of(api), report),
            }
        }
        // Boxed, so that a chat call holds no room for them.
        _ if stored::serves(path) => Box::pin(stored::handle(&gateway, &config, request, report)).await,
        _ => Box::pin(pass::serve(&gateway, &config, request, report)).await,
    }
}

/// Refuses a request that there is no room for.
pub async fn turn_away(gateway: Arc<Gateway>, request: Request<Upload>, shed: Shed) -> Reply {
    let (head, body) = request.into_parts();
    let api = pass::api_of(below_base(head.uri.path()), &head.headers);
    body.discard().await;
    reply::failed(shed.refuse().into(), protocol::of(api), Report::begin(gateway))
}

fn below_base(path: &str) -> &str {
    path.strip_prefix("/v1").unwrap_or(path)
}

async fn govern(
    gateway: &Arc<Gateway>,
    config: &Arc<Config>,
    protocol: &'static dyn Protocol,
    mut request: Request<Upload>,
    report: &mut Report,
) -> Result<ProviderReply, CallError> {
    let caller = identify(gateway, config, request.headers_mut(), report).await?;
    let call = Call::read(gateway, config, caller, protocol, request, report).await?;
    let call = recall::recall(gateway, call, report).await?;
    let answer = answer(gateway, &call, report).await?;
    if stored::completion::is_kept(&call) {
        Box::pin(stored::completion::record(gateway, &call, &answer, report)).await;
    }
    Ok(answer)
}

async fn answer(
    gateway: &Arc<Gateway>,
    call: &Arc<Call>,
    report: &mut Report,
) -> Result<ProviderReply, CallError> {
    if let Some(trial) = &mut report.trial {
        trial.begin(call.candidates[0].target.role);
    }
    report.holdout = call.holdout;
    let fitted = fit::fit(gateway, call, call.first_model().window).await?;
    report.fitted(fitted.tokens_in, fitted.tokens_sent(), fitted.stages());
    let input = reserve::calibrated(gateway, call, report.counted_input(), report);
    let claim = reserve::claim(&gateway.config.load(), call, input)?;
    report.hold = Some(gateway.quota.reserve(claim).await?);
    if let Some(shadow) = &call.route.shadow {
        mirror::start(gateway, call, shadow, report);
    }
    deliver::first_to_answer(gateway, call, fitted, report).await
}

async fn identify(
    gateway: &Gateway,
    config: &Config,
    request: &mut HeaderMap,
    report: &mut Report,
) -> Result<Caller, GatewayError> {
    let caller = gateway.keyring.identify(config, request).await?;
    report.key = Some(caller.key.clone());
    Ok(caller)
}

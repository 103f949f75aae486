//! The steps that every model call goes through, in order. Cheap refusals come before costly work.
//!
//! A step can change the call, refuse it, watch its reply (see [`active::Observer`]) or wrap its events.

mod active;
mod admit;
mod billing;
mod call;
mod compress;
pub mod count;
mod deliver;
mod experiments;
mod failover;
mod meter;
mod outbound;
mod output_limit;
pub mod ownership;
pub mod passthrough;
mod pricing;
mod read;
mod recall;
pub mod reply;
mod reserve;
mod shadow;
mod spread;
mod summarize;

use std::sync::Arc;

use http::Request;
use orkas_gateway_core::config::Config;
use orkas_gateway_core::failover::CallError;
use orkas_gateway_core::protocol::Protocol;

pub use active::ActiveCall;
pub use admit::authenticate;

use crate::gateway::Gateway;
use crate::overload::Upload;
use crate::upstream::ProviderReply;
use call::Call;
use ownership::Recorder;
use reply::Reply;

/// Serves a client's call. `config` is the one snapshot that all of its steps use.
pub async fn serve(
    gateway: &Arc<Gateway>,
    config: Arc<Config>,
    protocol: &'static dyn Protocol,
    request: Request<Upload>,
    mut active: Box<ActiveCall>,
) -> Reply {
    match receive(gateway, config, protocol, request, &mut active).await {
        Ok(call) => execute(gateway, call, active).await,
        Err(error) => reply::error(error, protocol, active),
    }
}

/// The steps that turn a client's request into a call.
async fn receive(
    gateway: &Gateway,
    config: Arc<Config>,
    protocol: &'static dyn Protocol,
    mut request: Request<Upload>,
    active: &mut ActiveCall,
) -> Result<Arc<Call>, CallError> {
    let caller = authenticate(&gateway.keyring, &config, request.headers_mut(), active).await?;
    admit::admit(&gateway.quota, &config, &caller).await?;
    let mut call = read::read(&gateway.caches, config, caller, protocol, request, active).await?;
    experiments::assign(&gateway.rollouts, &mut call, active);
    Ok(Arc::new(call))
}

/// Runs a call, whether it is a client's, a summarizer's or a shadow's copy.
async fn execute(gateway: &Arc<Gateway>, call: Arc<Call>, mut active: Box<ActiveCall>) -> Reply {
    let protocol = call.protocol;
    match run_steps(gateway, call, &mut active).await {
        Ok((reply, None)) => meter::relay(reply, protocol, active),
        Ok((reply, Some(recorder))) => Box::pin(recorder.relay(reply, protocol, active)).await,
        Err(error) => reply::error(error, protocol, active),
    }
}

async fn run_steps(
    gateway: &Arc<Gateway>,
    mut call: Arc<Call>,
    active: &mut ActiveCall,
) -> Result<(ProviderReply, Option<Box<Recorder>>), CallError> {
    let pending = ownership::check(&gateway.ownership, &mut call).await?;
    recall::add_note(&gateway.memories, &mut call, active).await?;
    experiments::observe(&gateway.holdouts, &call, active);
    let input = compress::compress(gateway, &call, call.first_model().window).await?;
    reserve::reserve(&gateway.quota, &gateway.calibration, &call, &input, active).await?;
    shadow::mirror(gateway, &call, active);
    let (reply, candidate) = deliver::deliver(gateway, &call, input, active).await?;
    let recorder = pending.map(|pending| Recorder::of_call(gateway, &call, candidate, *pending, active));
    Ok((reply, recorder))
}

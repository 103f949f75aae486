//! What a provider keeps of a call, mostly in the Responses API. Later calls that name it go back to the
//! target that made it, and only for the key that it was made for.

mod affinity;
mod background;
pub mod completion;
mod objects;
mod recorder;

use std::sync::Arc;

use http::{Method, Request};

pub use background::Watches;
pub use objects::keeper;
pub use recorder::Recording;

use super::call::{Call, Candidate};
use super::reply::{self, Reply};
use super::{answer, identify, recall};
use crate::gateway::Gateway;
use crate::offload::{LARGE_BODY_BYTES, offload_if};
use crate::origins::Origin;
use crate::overload::Upload;
use crate::report::Report;
use crate::upstream::ProviderReply;
use background::Tab;
use orkas_gateway_core::config::Config;
use orkas_gateway_core::error::ErrorKind;
use orkas_gateway_core::failover::CallError;
use orkas_gateway_core::protocol::Protocol;
use orkas_gateway_core::protocol::object::Kind;
use orkas_gateway_core::protocol::responses::{Responses, stored};
use recorder::Recorder;

pub fn serves(path: &str) -> bool {
    matches!(path.split('/').nth(1), Some("responses" | "conversations"))
}

pub async fn handle(
    gateway: &Arc<Gateway>,
    config: &Arc<Config>,
    request: Request<Upload>,
    mut report: Report,
) -> Reply {
    let path = super::below_base(request.uri().path()).to_owned();
    report.api = Responses::Create.name();
    let outcome = match Responses::at(&path).filter(|_| request.method() == Method::POST) {
        Some(protocol) => govern(gateway, config, protocol, request, &mut report).await,
        None => objects::forward(gateway, config, &path, request, &mut report).await,
    };
    match outcome {
        Ok((answer, recorder)) => recorder.relay(answer, report).await,
        Err(evidence) => reply::failed(evidence, &Responses::Create, report),
    }
}

async fn govern(
    gateway: &Arc<Gateway>,
    config: &Arc<Config>,
    protocol: &'static Responses,
    mut request: Request<Upload>,
    report: &mut Report,
) -> Result<(ProviderReply, Recorder), CallError> {
    let caller = identify(gateway, config, request.headers_mut(), report).await?;
    let mut call = Call::read(gateway, config, caller, protocol, request, report).await?;
    let (is_large, own) = (call.document.bytes().len() > LARGE_BODY_BYTES, call.clone());
    let names = offload_if(is_large, move || stored::references(&own.document)).await?;
    let ties = affinity::look_up(gateway, &call.caller, &names).await?;
    let unshared = Arc::get_mut(&mut call).ok_or_else(|| ErrorKind::Internal.error("the call is in use"))?;
    ties.narrow(config, unshared)?;
    report.stored_input = ties.input;
    if *protocol == Responses::Create {
        call = recall::recall(gateway, call, report).await?;
    }

    let is_background = *protocol == Responses::Create && stored::is_background(&call.document);
    let seat = is_background.then(|| gateway.watches.seat()).transpose()?;
    let answer = answer(gateway, &call, report).await?;

    let (candidate, origin) = answered_by(&call, report);
    let mut recorder = Recorder::new(gateway, &call.caller, origin);
    recorder.is_kept = stored::is_kept(&call.document);
    if *protocol == Responses::Create {
        recorder.conversation = names.into_iter().find(|name| name.kind == Kind::Conversation);
    }
    recorder.tab = seat.map(|seat| Tab::open(seat, &call, candidate, report));
    Ok((answer, recorder))
}

fn answered_by<'a>(call: &'a Call, report: &Report) -> (&'a Candidate, Origin) {
    let answered = call.candidates.iter().find(|it| report.last_tried(&it.label, &it.target));
    let candidate = answered.unwrap_or(&call.candidates[0]);
    let origin = Origin {
        deployment: candidate.target.provider.id.clone(),
        target: candidate.label.clone(),
        tokens: report.counted_input().0,
        ..Origin::default()
    };
    (candidate, origin)
}

//! A request that has been read, checked and routed. Nothing changes it afterwards.

use std::borrow::Cow;
use std::sync::Arc;

use http::request::Parts;
use http::{HeaderMap, HeaderValue, Request, header};
use orkas_shared::headers;
use orkas_shared::tokens::Tokens;

use super::spread;
use crate::gateway::Gateway;
use crate::holdout::Member;
use crate::offload::{LARGE_BODY_BYTES, offload_if};
use crate::overload::Upload;
use crate::quota::Task;
use crate::report::Report;
use orkas_gateway_core::budget::Budget;
use orkas_gateway_core::catalogue::{Model, NanoUsd};
use orkas_gateway_core::config::Config;
use orkas_gateway_core::context::Settings;
use orkas_gateway_core::error::{ErrorKind, GatewayError};
use orkas_gateway_core::json::Document;
use orkas_gateway_core::key::Caller;
use orkas_gateway_core::protocol::messages::long_window;
use orkas_gateway_core::protocol::{Protocol, RequestParams};
use orkas_gateway_core::provider::{Api, Target, TargetRole};
use orkas_gateway_core::route::Route;

const MAX_TASK_ID: usize = 256;

/// One of the route's targets, as it stands for this call's model.
pub struct Candidate {
    pub target: Target,
    /// `provider/model`.
    pub label: String,
    pub model: Model,
}

impl Candidate {
    /// Each deployment has a breaker of its own, and a shadow's failures open none that clients meet.
    pub fn breaker(&self) -> Cow<'_, str> {
        let provider = &self.target.provider;
        let prefix = if self.target.role == TargetRole::Shadow { "shadow:" } else { "" };
        match (prefix, provider.deployment()) {
            ("", None) => self.label.as_str().into(),
            _ => [prefix, &provider.id, &self.label[provider.name.len()..]].concat().into(),
        }
    }
}

pub struct Call {
    pub caller: Caller,
    pub protocol: &'static dyn Protocol,
    pub head: Parts,
    pub document: Document,
    pub ask: RequestParams,
    pub route: Arc<Route>,
    /// Never empty.
    pub candidates: Vec<Candidate>,
    pub task: Option<Task>,
    pub context_budget: Option<Tokens>,
    /// Bounds the output of a call whose body does not.
    pub output_budget: Option<Tokens>,
    /// Only on a route with a holdout.
    pub holdout: Option<Member>,
}

impl Call {
    pub async fn read(
        gateway: &Arc<Gateway>,
        config: &Arc<Config>,
        caller: Caller,
        protocol: &'static dyn Protocol,
        request: Request<Upload>,
        report: &mut Report,
    ) -> Result<Arc<Self>, GatewayError> {
        let (mut head, body) = request.into_parts();
        let body = body.whole().await?;
        if head.headers.get(header::CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
            return Err(invalid("the body must be sent uncompressed"));
        }
        // `curl -d` labels JSON as a form.
        head.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let task = task(&head.headers)?;
        let context_budget = tokens(&head.headers, headers::CONTEXT_BUDGET)?;
        let output_budget = tokens(&head.headers, headers::OUTPUT_BUDGET)?;
        report.received(&body);
        report.task = task.as_ref().map(|task| task.id.clone());

        let (shared, scope) = (gateway.clone(), caller.scope());
        let parsed = offload_if(body.len() > LARGE_BODY_BYTES, move || {
            let document = Document::parse(body, protocol.lists(), scope, &shared.hints)
                .map_err(|malformed| format!("the body is not a valid request: {malformed}"))?;
            Ok::<_, String>((protocol.read(&document)?, document))
        });
        let (ask, document) = parsed.await?.map_err(invalid)?;
        let output_budget = output_budget.filter(|_| ask.output_limit.is_none()).map(|it| it.max(Tokens(1)));
        let mut route = route_for(config, &caller, &ask.model, report)?;
        let conversation =
            || spread::conversation(task.as_ref(), &document, protocol.lists().first().copied());
        if let Some(canary) = &route.canary {
            let (chosen, trial) = gateway.rollouts.split(&route, canary, conversation());
            (route, report.trial) = (chosen, Some(trial));
        }
        let mut candidates = candidates(config, &route, &ask.model, conversation);
        if let Some(long) = (protocol.api() == Api::Anthropic).then(|| long_window(&head.headers)).flatten() {
            let takes_header =
                |it: &&mut Candidate| it.target.provider.api_for(Api::Anthropic) == Api::Anthropic;
            for Candidate { model, .. } in candidates.iter_mut().filter(takes_header) {
                model.window = model.window.map(|window| window.max(long));
            }
        }
        let holdout = route.holdout.as_ref().and_then(|holdout| {
            let (task, history) = (task.as_ref().map(|task| task.id.as_str()), protocol.history()?.field());
            Member::of(holdout, &caller.key.name, task, &head.headers, &document, history)
        });
        Ok(Arc::new(Self {
            caller,
            protocol,
            head,
            document,
            ask,
            route,
            candidates,
            task,
            context_budget,
            output_budget,
            holdout,
        }))
    }

    /// The route's settings for compression, or those of its holdout.
    pub fn context(&self) -> &Settings {
        match (&self.route.holdout, self.holdout) {
            (Some(holdout), Some(member)) if member.is_held_out => &holdout.context,
            _ => &self.route.context,
        }
    }

    /// The model of the route's first target, by which the call is counted.
    pub fn first_model(&self) -> &Model {
        &self.candidates[0].model
    }
}

/// The route's targets, in the order that this conversation tries them.
pub fn candidates(
    config: &Config,
    route: &Route,
    asked: &str,
    conversation: impl FnOnce() -> u64,
) -> Vec<Candidate> {
    let candidate = |target: &Target| {
        let label = target.label(asked);
        let model = config.catalogue.find_hosted(&label, target.provider.catalogue_prefix).clone();
        Candidate { target: target.clone(), model, label }
    };
    let mut candidates: Vec<_> = route.targets.iter().map(candidate).collect();
    if route.targets.windows(2).any(|pair| pair[0].position == pair[1].position) {
        spread::order(&mut candidates, |candidate| &candidate.target, conversation());
    }
    candidates
}

pub fn route_for(
    config: &Config,
    caller: &Caller,
    model: &str,
    report: &mut Report,
) -> Result<Arc<Route>, GatewayError> {
    model.clone_into(&mut report.model);
    if !caller.key.may_use(model) {
        return Err(ErrorKind::ModelNotAllowed.error(format!("this key may not use the model {model:?}")));
    }
    let no_route = || ErrorKind::NoRoute.error(format!("the gateway has no route for the model {model:?}"));
    Ok(report.route.insert(config.route(model).ok_or_else(no_route)?.clone()).clone())
}

fn invalid(message: impl Into<String>) -> GatewayError {
    ErrorKind::InvalidRequest.error(message)
}

/// A request has few headers and seldom one of ours, so comparing names is cheaper than hashing one.
pub fn own_header<'a>(request: &'a HeaderMap, name: &str) -> Option<&'a HeaderValue> {
    request.keys().find(|key| key.as_str() == name).and_then(|key| request.get(key))
}

pub fn task(request: &HeaderMap) -> Result<Option<Task>, GatewayError> {
    let (tokens, usd) = (tokens(request, headers::TASK_BUDGET)?, usd(request, headers::TASK_BUDGET_USD)?);
    let budget = Budget { tokens, usd, ..Budget::default() };
    match own_header(request, headers::TASK).map(|id| str::from_utf8(id.as_bytes())) {
        Some(Ok(id)) if (1..=MAX_TASK_ID).contains(&id.len()) => Ok(Some(Task { id: id.to_owned(), budget })),
        Some(_) => Err(invalid(format!("{} must be 1 to {MAX_TASK_ID} bytes of UTF-8", headers::TASK))),
        None if tokens.is_some() => Err(invalid(format!("{} needs {}", headers::TASK_BUDGET, headers::TASK))),
        None if usd.is_some() => {
            Err(invalid(format!("{} needs {}", headers::TASK_BUDGET_USD, headers::TASK)))
        }
        None => Ok(None),
    }
}

fn usd(request: &HeaderMap, name: &'static str) -> Result<Option<NanoUsd>, GatewayError> {
    let parse = |value: &HeaderValue| value.to_str().ok()?.parse::<f64>().ok()?.try_into().ok();
    let read = |value| parse(value).ok_or_else(|| invalid(format!("{name} must be dollars, such as 0.25")));
    own_header(request, name).map(read).transpose()
}

fn tokens(request: &HeaderMap, name: &'static str) -> Result<Option<Tokens>, GatewayError> {
    let parse = |value: &HeaderValue| value.to_str().ok()?.parse().ok().map(Tokens);
    let read =
        |value| parse(value).ok_or_else(|| invalid(format!("{name} must be a whole number of tokens")));
    own_header(request, name).map(read).transpose()
}

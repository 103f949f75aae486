//! Audio, images and moderations: routed by the model that the body names.

use std::time::SystemTime;

use http::{HeaderValue, header};
use orkas_gateway_core::error::{ErrorKind, GatewayError};
use orkas_gateway_core::failover::{AttemptError, CallError, Failover, RetrySettings, Timeouts};
use orkas_gateway_core::protocol::passthrough::{RequestBody, form};
use orkas_gateway_core::provider::Target;
use orkas_gateway_core::route::Route;

use super::{ForwardedReply, PassthroughCall};
use crate::offload::{LARGE_BODY_BYTES, offload_if};
use crate::overload::Upload;
use crate::pipeline::call::Candidate;
use crate::pipeline::failover::{SendError, Sender, Targets};
use crate::pipeline::ownership::home_target;
use crate::pipeline::{ActiveCall, read};
use crate::upstream::Outgoing;

struct ModelCall<'a> {
    call: &'a PassthroughCall<'a>,
    path: &'a str,
    body: RequestBody,
    timeouts: Timeouts,
}

impl Sender for ModelCall<'_> {
    type Reply = ForwardedReply;

    async fn send(
        &mut self,
        candidate: &Candidate,
        active: &mut ActiveCall,
    ) -> Result<ForwardedReply, SendError> {
        let (target, no_reply) =
            (&candidate.target, |error| SendError::Failed(AttemptError::without_reply(error)));
        let body = self.body.for_target(target).into();
        let reply = self.call.send(target, self.path, body, self.timeouts, active).await.map_err(no_reply)?;
        if reply.status().is_success() {
            return Ok(reply);
        }
        let reply = super::whole(reply).await.map_err(no_reply)?;
        Err(SendError::Failed(AttemptError::of_reply(reply, target, SystemTime::now())))
    }
}

impl<'a> PassthroughCall<'a> {
    pub(super) async fn call_model(
        &mut self,
        path: &str,
        body: Upload,
        active: &mut ActiveCall,
    ) -> Result<ForwardedReply, CallError> {
        let config = self.config;
        let query = self.head.uri.query().unwrap_or_default().as_bytes();
        if form_urlencoded::parse(query).any(|(name, _)| name.eq_ignore_ascii_case("model")) {
            return Err(ErrorKind::InvalidRequest.error("`model` belongs in the body").into());
        }
        if let Some((route, target)) = self.only_target() {
            return Ok(self.send(target, path, Outgoing::Arriving(body), route.timeouts, active).await?);
        }

        let (body, model) = self.read(body).await?;
        let Some(model) = model else {
            self.refuse_if_models_are_limited("a call must name its model")?;
            let (target, _) = home_target(self.config, self.api, None)?;
            let body = body.for_target(&target).into();
            return Ok(self.send(&target, path, body, Timeouts::default(), active).await?);
        };
        let route = read::route(config, &self.caller, &model, active)?;
        let mut candidates = Candidate::list(config, &route, &model, || fastrand::u64(..));
        let recipient = read::credential_recipient(&self.head.headers, self.api, &route)?;
        Candidate::withhold_credential(&mut candidates, recipient.as_deref());
        candidates.retain(|candidate| self.can_call(&candidate.target));
        if candidates.is_empty() {
            let message = format!("no target of route {:?} serves {path}", route.name);
            return Err(ErrorKind::NoEndpoint.error(message).into());
        }
        // The gateway cannot see what such a call costs, so each target gets it once.
        let failover = Failover::new(&route.name, RetrySettings { max: 0, ..route.retry });
        let targets = Targets { candidates: &candidates, breakers: None, failover };
        let mut sender = ModelCall { call: self, path, body, timeouts: route.timeouts };
        Ok(targets.first_reply(&mut sender, active).await?.0)
    }

    async fn read(&mut self, body: Upload) -> Result<(RequestBody, Option<String>), GatewayError> {
        let bytes = body.whole().await?;
        let form = form::parameters(&self.head.headers).map(str::to_owned);
        // One content type is left, so that the provider reads the body as the gateway did.
        let given = self.head.headers.get(header::CONTENT_TYPE).filter(|_| form.is_some()).cloned();
        let content_type = given.unwrap_or(HeaderValue::from_static("application/json"));
        self.head.headers.insert(header::CONTENT_TYPE, content_type);
        let (caches, scope) = (self.gateway.caches.clone(), self.caller.scope());
        let read = offload_if(bytes.len() > LARGE_BODY_BYTES, move || {
            let body = match form {
                Some(parameters) => RequestBody::Form { model: form::model(&parameters, &bytes)?, bytes },
                None => RequestBody::Json(caches.parse(bytes, &[], scope).map_err(|error| error.message)?),
            };
            body.model().map(|model| (body, model))
        });
        read.await?.map_err(|cause| ErrorKind::InvalidRequest.error(cause))
    }

    /// Returns the target of every call if the model makes no difference. The body can then be streamed.
    fn only_target(&self) -> Option<(&'a Route, &'a Target)> {
        let route = self.config.routes.first().filter(|route| route.name == "*")?;
        let [target] = &route.targets[..] else { return None };
        let needs_model = self.caller.key.models.is_some()
            || target.model.is_some()
            || target.provider.address.names_the_model();
        (!needs_model && self.can_call(target)).then_some((route, target))
    }
}

//! Audio, images and moderations: routed by the model that the body names.

use std::time::SystemTime;

use orkas_gateway_core::error::{ErrorKind, GatewayError};
use orkas_gateway_core::failover::{AttemptError, CallError, Failover, RetrySettings, Timeouts};
use orkas_gateway_core::protocol::passthrough::{RequestBody, form, stored_image_edit};
use orkas_gateway_core::protocol::references::References;
use orkas_gateway_core::protocol::references::places::MODEL_REQUEST;
use orkas_gateway_core::provider::Target;
use orkas_gateway_core::route::Route;

use super::{ForwardedReply, PassthroughCall};
use crate::offload::{LARGE_BODY_BYTES, offload_if};
use crate::overload::Upload;
use crate::ownership::Details;
use crate::pipeline::call::Candidate;
use crate::pipeline::failover::{SendError, Sender, Targets};
use crate::pipeline::ownership::read_query;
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
        if let Some((route, target)) = self.only_target().filter(|_| self.caller.guest != 0) {
            return Ok(self.send(target, path, Outgoing::Arriving(body), route.timeouts, active).await?);
        }

        let (body, model, mut references) = self.read(body).await?;
        read_query(&mut references, self.head.uri.query(), &MODEL_REQUEST);
        let affinity = self.authorize(&references).await?;
        let Some(model) = model else {
            self.refuse_if_models_are_limited("a call must name its model")?;
            let target = self.target_at(affinity.deployment())?;
            let body = body.for_target(&target).into();
            let reply = self.send(&target, path, body, Timeouts::default(), active).await?;
            self.record_image_edit(path, &reply, &target).await;
            return Ok(reply);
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
        affinity.keep_home(&mut candidates);
        // The gateway cannot see what such a call costs, so each target gets it once.
        let failover = Failover::new(&route.name, RetrySettings { max: 0, ..route.retry });
        let targets = Targets { candidates: &candidates, breakers: None, failover };
        let mut sender = ModelCall { call: self, path, body, timeouts: route.timeouts };
        let (reply, candidate) = targets.first_reply(&mut sender, active).await?;
        self.record_image_edit(path, &reply, &candidate.target).await;
        Ok(reply)
    }

    async fn record_image_edit(&self, path: &str, reply: &ForwardedReply, target: &Target) {
        if let Some(edit) = stored_image_edit(path, reply.headers()).filter(|_| self.caller.guest == 0) {
            let details = Details::at(&target.provider.id);
            self.gateway.ownership.owners.record_or_remember(&self.caller.key, &edit, &details).await;
        }
    }

    async fn read(
        &mut self,
        body: Upload,
    ) -> Result<(RequestBody, Option<String>, References), GatewayError> {
        let (bytes, form) = (body.whole().await?, self.read_content_type()?);
        let (caches, scope, has_key) =
            (self.gateway.caches.clone(), self.caller.scope(), self.caller.guest == 0);
        let read = offload_if(bytes.len() > LARGE_BODY_BYTES, move || {
            let mut references = References::default();
            if has_key {
                references.read_body(&bytes, form.as_deref(), &MODEL_REQUEST)?;
            }
            let body = match form {
                Some(parameters) => RequestBody::Form { model: form::model(&parameters, &bytes)?, bytes },
                None => RequestBody::Json(caches.parse(bytes, &[], scope)?),
            };
            let model = body.model().map_err(|cause| ErrorKind::InvalidRequest.error(cause))?;
            Ok((body, model, references))
        });
        read.await?
    }

    /// Returns the target of every call if the model makes no difference. With no keys, the body can then be streamed.
    fn only_target(&self) -> Option<(&'a Route, &'a Target)> {
        let route = self.config.routes.first().filter(|route| route.name == "*")?;
        let [target] = &route.targets[..] else { return None };
        let needs_model = self.caller.key.models.is_some()
            || target.model.is_some()
            || target.provider.address.names_the_model();
        (!needs_model && self.can_call(target)).then_some((route, target))
    }
}

//! Audio, images and moderations: routed by the model that the body names.

use std::ops::Range;
use std::time::SystemTime;

use bytes::Bytes;
use http::{HeaderValue, header};
use orkas_gateway_core::error::{ErrorKind, GatewayError};
use orkas_gateway_core::failover::{AttemptError, CallError, Failover, RetrySettings, Timeouts};
use orkas_gateway_core::json::{self, Document, Patch, Spliced};
use orkas_gateway_core::protocol::{is_model_name, read_model};
use orkas_gateway_core::provider::Target;
use orkas_gateway_core::route::Route;

use super::{Passed, PassthroughCall, form};
use crate::offload::{LARGE_BODY_BYTES, offload_if};
use crate::overload::Upload;
use crate::pipeline::call::Candidate;
use crate::pipeline::failover::{SendError, Sender, Targets};
use crate::pipeline::{ActiveCall, read};
use crate::upstream::Outgoing;

enum Body {
    Json(Document),
    Form { bytes: Bytes, model: Option<Range<usize>> },
}

impl Body {
    fn model(&self) -> Result<Option<String>, String> {
        match self {
            Self::Json(document) => {
                let is_given =
                    document.is_repeated("model") || document.in_other_case(["model"].into_iter()).is_some();
                (is_given || !document.get("model").is_null()).then(|| read_model(document, &[])).transpose()
            }
            Self::Form { bytes, model } => {
                let name = |span| str::from_utf8(&bytes[span]).ok().filter(|name| is_model_name(name));
                model
                    .clone()
                    .map(|span| Ok(name(span).ok_or("`model` is not a model's name")?.to_owned()))
                    .transpose()
            }
        }
    }

    fn for_target(&self, target: &Target) -> Spliced {
        match (self, &target.model) {
            (Self::Json(document), Some(name)) => {
                let mut patch = Patch::of(document);
                patch.set("model", json::quote(name));
                patch.apply()
            }
            (Self::Json(document), None) => document.bytes().clone().into(),
            (Self::Form { bytes, model: Some(span) }, Some(name)) => {
                let mut body = Spliced::default();
                body.share(bytes, 0..span.start);
                body.write(name.as_bytes());
                body.share(bytes, span.end..bytes.len());
                body
            }
            (Self::Form { bytes, .. }, _) => bytes.clone().into(),
        }
    }
}

struct ModelCall<'a> {
    call: &'a PassthroughCall<'a>,
    path: &'a str,
    body: Body,
    timeouts: Timeouts,
}

impl Sender for ModelCall<'_> {
    type Reply = Passed;

    async fn send(&mut self, candidate: &Candidate, active: &mut ActiveCall) -> Result<Passed, SendError> {
        let (target, no_reply) =
            (&candidate.target, |error| SendError::Failed(AttemptError::without_reply(error)));
        let body = self.body.for_target(target).into();
        let passed =
            self.call.send(target, self.path, body, self.timeouts, active).await.map_err(no_reply)?;
        if passed.status().is_success() {
            return Ok(passed);
        }
        let reply = super::whole(passed).await.map_err(no_reply)?;
        Err(SendError::Failed(AttemptError::of_reply(reply, target, SystemTime::now())))
    }
}

impl<'a> PassthroughCall<'a> {
    pub(super) async fn call_model(
        &mut self,
        path: &str,
        body: Upload,
        active: &mut ActiveCall,
    ) -> Result<Passed, CallError> {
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
            let target = self.default_target()?;
            return Ok(self
                .send(&target, path, body.for_target(&target).into(), Timeouts::default(), active)
                .await?);
        };
        let route = read::route(config, &self.caller, &model, active)?;
        let mut candidates = Candidate::list(config, &route, &model, || fastrand::u64(..));
        let recipient = read::credential_recipient(&self.head.headers, self.api, &route)?;
        Candidate::withhold_credential(&mut candidates, recipient.as_deref());
        candidates.retain(|candidate| self.can_call(&candidate.target));
        if candidates.is_empty() {
            return Err(ErrorKind::NoEndpoint
                .error(format!("no target of route {:?} serves {path}", route.name))
                .into());
        }
        // The gateway cannot see what such a call costs, so each target gets it once.
        let failover = Failover::new(&route.name, RetrySettings { max: 0, ..route.retry });
        let targets = Targets { candidates: &candidates, breakers: None, failover };
        let mut sender = ModelCall { call: self, path, body, timeouts: route.timeouts };
        Ok(targets.first_reply(&mut sender, active).await?.0)
    }

    async fn read(&mut self, body: Upload) -> Result<(Body, Option<String>), GatewayError> {
        let bytes = body.whole().await?;
        let form = form::parameters(&self.head.headers).map(str::to_owned);
        match &form {
            // Leaves one content type, so that the provider reads the body as the gateway did.
            Some(_) => self
                .head
                .headers
                .insert(header::CONTENT_TYPE, self.head.headers[header::CONTENT_TYPE].clone()),
            None => {
                self.head.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"))
            }
        };
        let (caches, scope) = (self.gateway.caches.clone(), self.caller.scope());
        let read = offload_if(bytes.len() > LARGE_BODY_BYTES, move || {
            let body = match form {
                Some(parameters) => Body::Form { model: form::model(&parameters, &bytes)?, bytes },
                None => Body::Json(caches.parse(bytes, &[], scope).map_err(|error| error.message)?),
            };
            body.model().map(|model| (body, model))
        });
        read.await?.map_err(|cause| ErrorKind::InvalidRequest.error(cause))
    }

    /// Where every call goes, if its model decides nothing, so that its body need not be held.
    fn only_target(&self) -> Option<(&'a Route, &'a Target)> {
        let route = self.config.routes.first().filter(|route| route.name == "*")?;
        let [target] = &route.targets[..] else { return None };
        let needs_model = self.caller.key.models.is_some()
            || target.model.is_some()
            || target.provider.address.names_the_model();
        (!needs_model && self.can_call(target)).then_some((route, target))
    }
}

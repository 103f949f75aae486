//! Files, batches and whatever else a provider keeps. Keys that share its account do not see each other's.

use std::sync::Arc;

use http::{Method, Response, header};
use orkas_gateway_core::error::{ErrorKind, GatewayError};
use orkas_gateway_core::failover::Timeouts;
use orkas_gateway_core::json::{Json, Spliced};
use orkas_gateway_core::protocol::object::{ObjectKind, ObjectRef};
use orkas_gateway_core::protocol::passthrough::list::{Page, id_of};
use orkas_gateway_core::protocol::passthrough::{MESSAGE_BATCHES, STORED_CHATS, StoredEndpoint, batch, form};
use orkas_gateway_core::provider::{Api, Credential, Target};

use super::{ForwardedReply, PassthroughCall, Payload, whole};
use crate::overload::Upload;
use crate::ownership::Origin;
use crate::pipeline::ActiveCall;
use crate::pipeline::ownership::home_target;
use crate::upstream::Outgoing;

/// How far a list is followed past pages that hold nothing of the caller's.
const MAX_PAGES: usize = 50;

impl PassthroughCall<'_> {
    pub(super) async fn call_stored(
        &mut self,
        stored: StoredEndpoint<'_>,
        path: &str,
        body: Upload,
        active: &mut ActiveCall,
    ) -> Result<ForwardedReply, GatewayError> {
        if stored.starts_job {
            self.refuse_if_models_are_limited("the gateway cannot see which models this job would run")?;
        }
        let id = stored.below.first().map(|id| (*id).to_owned());
        let completion =
            id.as_deref().filter(|_| stored.collection == STORED_CHATS && self.caller.guest == 0);
        if let Some(id) = completion
            && let Some(origin) = self.completion(id).await?
        {
            let (target, timeouts) = home_target(self.config, Api::OpenAi, Some(&origin))?;
            return self.send(&target, path, Outgoing::Arriving(body), timeouts, active).await;
        }
        let (target, _) = home_target(self.config, self.api, None)?;
        if self.caller.guest != 0 || matches!(target.provider.credential, Credential::Clients) {
            return self.send(&target, path, Outgoing::Arriving(body), Timeouts::default(), active).await;
        }

        // Their records expire, so one that is on nobody's may still be another key's.
        if let Some(id) = completion {
            return Err(no_object(id));
        }
        self.check_owners(id.as_slice()).await?;
        let is_post = self.head.method == Method::POST;
        if id.is_none() && self.head.method == Method::GET {
            return self.list_own(&target, stored.collection, path, active).await;
        }
        let is_form = form::parameters(&self.head.headers).is_some();
        let body = if is_post && !is_form && stored.collection != MESSAGE_BATCHES {
            let body = body.whole().await?;
            if !body.is_empty() {
                let files =
                    batch::input_files(&body).map_err(|cause| ErrorKind::InvalidRequest.error(cause))?;
                self.check_owners(&files).await?;
            }
            Spliced::from(body).into()
        } else {
            Outgoing::Arriving(body)
        };

        let reply = self.send(&target, path, body, Timeouts::default(), active).await?;
        let content_type = reply.headers().get(header::CONTENT_TYPE);
        let is_json = content_type.is_some_and(|it| it.as_bytes().starts_with(b"application/json"));
        let describes_object = matches!(stored.below[..], [] | [_] | [_, "complete" | "cancel" | "remix"]);
        if !(reply.status().is_success() && is_json && describes_object) {
            return Ok(reply);
        }
        let reply = whole(reply).await?;
        let object = Json::parse(reply.body()).unwrap_or(Json::NULL);
        let is_new = is_post && matches!(stored.below[..], [] | [_, "remix"]);
        if is_new {
            self.record_owner(vec![id_of(object)]).await;
        }
        // Otherwise the first key to read an object that has no owner would own its files.
        if is_new || self.is_own(id.as_deref().unwrap_or_default()).await == Ok(true) {
            self.record_owner(batch::output_files(object)).await;
        }
        Ok(reply.map(Payload::Whole))
    }

    async fn completion(&self, id: &str) -> Result<Option<Arc<Origin>>, GatewayError> {
        let name = ObjectRef { kind: ObjectKind::Completion, id: id.to_owned() };
        Ok(self.gateway.ownership.origins.find(&self.caller.key, &name).await?)
    }

    async fn is_own(&self, id: &str) -> Result<bool, GatewayError> {
        Ok(self.gateway.ownership.owners.owner(id).await?.is_some_and(|owner| owner == self.caller.key.name))
    }

    async fn check_owners(&self, ids: &[String]) -> Result<(), GatewayError> {
        for id in ids {
            if self
                .gateway
                .ownership
                .owners
                .owner(id)
                .await?
                .is_some_and(|owner| owner != self.caller.key.name)
            {
                return Err(no_object(id));
            }
        }
        Ok(())
    }

    async fn record_owner(&self, ids: Vec<String>) {
        for id in ids.iter().filter(|id| !id.is_empty()) {
            self.gateway.ownership.owners.record(id, &self.caller.key.name).await;
        }
    }

    /// The SDKs stop at an empty page, so the next one that is not empty stands in for it.
    async fn list_own(
        &mut self,
        target: &Target,
        collection: &str,
        path: &str,
        active: &mut ActiveCall,
    ) -> Result<ForwardedReply, GatewayError> {
        for _ in 0..MAX_PAGES {
            let reply =
                self.send(target, path, Spliced::default().into(), Timeouts::default(), active).await?;
            if !reply.status().is_success() {
                return Ok(reply);
            }
            let (head, body) = whole(reply).await?.into_parts();
            let page = Page::parse(&body)
                .ok_or_else(|| ErrorKind::UpstreamFailed.error("the provider's list is not a JSON object"))?;
            let mut own = Vec::new();
            for (id, object) in &page.objects {
                let is_own = if collection == STORED_CHATS {
                    // Some servers let a client choose the id, so it counts only where it was made.
                    self.completion(id).await?.is_some_and(|origin| origin.deployment == target.provider.id)
                } else {
                    self.is_own(id).await?
                };
                if is_own {
                    self.record_owner(batch::output_files(*object)).await;
                    own.push(*object);
                }
            }
            match page.next_cursor(self.api).filter(|_| own.is_empty()) {
                Some((name, value)) => self.set_cursor(name, &value)?,
                None => return Ok(Response::from_parts(head, Payload::Whole(page.with_only(&own)))),
            }
        }
        Err(ErrorKind::InvalidRequest
            .error(format!("{MAX_PAGES} pages of this list hold nothing of this key's; raise `limit`")))
    }

    fn set_cursor(&mut self, cursor: &str, value: &str) -> Result<(), GatewayError> {
        let pairs = form_urlencoded::parse(self.head.uri.query().unwrap_or_default().as_bytes());
        let mut query = form_urlencoded::Serializer::new(String::new());
        let query =
            query.extend_pairs(pairs.filter(|(name, _)| name != cursor)).append_pair(cursor, value).finish();
        let too_long = |_| ErrorKind::InvalidRequest.error("the URL is too long");
        self.head.uri = format!("/?{query}").parse().map_err(too_long)?;
        Ok(())
    }
}

fn no_object(id: &str) -> GatewayError {
    ErrorKind::NoObject.error(format!("this key has no object {id:?}"))
}

//! A provider lists all the objects of its account. A key sees only its own, and those that are shared by name.

use bytes::Bytes;
use http::Response;
use orkas_gateway_core::error::{ErrorKind, GatewayError};
use orkas_gateway_core::failover::Timeouts;
use orkas_gateway_core::json::Spliced;
use orkas_gateway_core::protocol::object::ObjectRef;
use orkas_gateway_core::protocol::passthrough::list::Page;
use orkas_gateway_core::protocol::passthrough::{ReplyKind, StoredEndpoint};
use orkas_gateway_core::protocol::references::ReferenceKind;
use orkas_gateway_core::provider::Target;

use super::recorder::ReplyRecorder;
use super::{ForwardedReply, PassthroughCall, Payload, whole};
use crate::ownership::{Access, Details};
use crate::pipeline::ActiveCall;

/// How far a list is followed past pages that hold nothing of the caller's.
const MAX_PAGES: usize = 50;

impl PassthroughCall<'_> {
    /// The SDKs stop at an empty page, so the next one that is not empty stands in for it.
    pub(super) async fn list_own(
        &mut self,
        target: &Target,
        endpoint: &StoredEndpoint<'_>,
        path: &str,
        active: &mut ActiveCall,
    ) -> Result<ForwardedReply, GatewayError> {
        let recorder =
            ReplyRecorder::new(self, endpoint, Details::at(&target.provider.id), ReplyKind::Description);
        for _ in 0..MAX_PAGES {
            let reply =
                self.send(target, path, Spliced::default().into(), Timeouts::default(), active).await?;
            if !reply.status().is_success() {
                return Ok(reply);
            }
            let (head, body) = whole(reply).await?.into_parts();
            let unreadable = || ErrorKind::UpstreamFailed.error("the provider's list is not a JSON object");
            let (page, mut visible) = (Page::parse(&body).ok_or_else(unreadable)?, Vec::new());
            for (id, object) in &page.objects {
                if self.is_visible(target, endpoint, id, body.slice_ref(object.raw()), &recorder).await? {
                    visible.push(*object);
                }
            }
            match page.next_cursor(self.api).filter(|_| visible.is_empty()) {
                Some((name, value)) => self.set_cursor(name, &value)?,
                None => return Ok(Response::from_parts(head, Payload::Whole(page.with_only(&visible)))),
            }
        }
        let message = format!("{MAX_PAGES} pages of this list hold nothing of this key's; raise `limit`");
        Err(ErrorKind::InvalidRequest.error(message))
    }

    /// If the object is the caller's own, what it made is recorded too.
    async fn is_visible(
        &self,
        target: &Target,
        endpoint: &StoredEndpoint<'_>,
        id: &str,
        object: Bytes,
        recorder: &ReplyRecorder,
    ) -> Result<bool, GatewayError> {
        let (ownership, key, reference) = (&self.gateway.ownership, &self.caller.key, endpoint.member(id));
        if let ReferenceKind::History(kind) = reference.kind {
            // Some servers let a client choose the id, so it counts only where it was made.
            let origin = ownership.origins.find(key, &ObjectRef { kind, id: reference.id }).await?;
            return Ok(origin.is_some_and(|origin| origin.deployment == target.provider.id));
        }
        Ok(match ownership.owners.access(self.config, key, &reference).await? {
            Access::Own(_) => {
                recorder.record_description(object).await?;
                true
            }
            Access::AnotherKeys => false,
            _ => reference.kind == ReferenceKind::Mention || self.config.shares_by_name(id),
        })
    }

    fn set_cursor(&mut self, cursor: &str, value: &str) -> Result<(), GatewayError> {
        let pairs = form_urlencoded::parse(self.head.uri.query().unwrap_or_default().as_bytes());
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(pairs.filter(|(name, _)| name != cursor)).append_pair(cursor, value);
        let too_long = |_| ErrorKind::InvalidRequest.error("the URL is too long");
        self.head.uri = format!("/?{}", query.finish()).parse().map_err(too_long)?;
        Ok(())
    }
}

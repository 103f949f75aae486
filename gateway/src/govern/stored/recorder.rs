//! Records what an answer made before the client sees its id, so that any replica can take the next call.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use memchr::memmem;

use super::background::Tab;
use crate::gateway::Gateway;
use crate::govern::linger::Lingering;
use crate::govern::relay;
use crate::govern::reply::{Reply, ReplyBody};
use crate::offload::{LARGE_BODY_BYTES, offload_if};
use crate::origins::Origin;
use crate::report::Report;
use crate::upstream::{ProviderReply, ReplyContent};
use orkas_gateway_core::key::{Caller, Key};
use orkas_gateway_core::protocol::object::Name;
use orkas_gateway_core::protocol::responses::Responses;
use orkas_gateway_core::protocol::responses::stored::{self, Made};
use orkas_gateway_core::sse;

/// The most items of one reply that are recorded.
const MOST_ITEMS: usize = 2_000;

pub struct Recorder {
    pub gateway: Arc<Gateway>,
    pub key: Arc<Key>,
    origin: Origin,
    pub is_kept: bool,
    /// The conversation that the response joins.
    pub conversation: Option<Name>,
    /// The open bill of a background response.
    pub tab: Option<Tab>,
}

impl Recorder {
    pub fn new(gateway: &Arc<Gateway>, caller: &Caller, origin: Origin) -> Self {
        let (gateway, key) = (gateway.clone(), caller.key.clone());
        Self { gateway, key, origin, is_kept: true, conversation: None, tab: None }
    }

    pub async fn relay(mut self, answer: ProviderReply, report: Report) -> Reply {
        let whole = match &answer.content {
            ReplyContent::Whole(body, _) => Some(body.clone()),
            ReplyContent::Stream(_) => None,
        };
        let reply = relay::relay(answer, &Responses::Create, report);
        if let Some(body) = whole {
            self.read(body).await;
        }
        reply.map(|body| match body {
            ReplyBody::Stream(events) => ReplyBody::Recorded(Recording(Some(Box::pin(self.next(events))))),
            whole => whole,
        })
    }

    /// Takes a whole reply, or one event's data.
    pub async fn read(&mut self, data: Bytes) {
        let is_kept = self.is_kept;
        let made = offload_if(data.len() > LARGE_BODY_BYTES, move || stored::made(&data, is_kept));
        let Made { object, has_ended, usage, service_tier, items } = made.await.unwrap_or_default();
        if let Some((tab, response)) = self.tab.as_mut().zip(object.as_ref()) {
            tab.response.get_or_insert_with(|| response.clone());
        }
        if let Some(tab) = self.tab.take_if(|_| has_ended) {
            tab.close(usage, service_tier);
        }

        let (origins, key) = (&self.gateway.origins, &self.key);
        for (name, tokens) in items.iter().take(MOST_ITEMS) {
            origins
                .record(
                    key,
                    name,
                    Origin { tokens: tokens.0, usage: None, service_tier: None, ..self.origin.clone() },
                )
                .await;
        }
        if let Some(usage) = usage.filter(|_| has_ended) {
            self.origin = self.origin.clone().having_used(usage, service_tier);
        }
        for name in object.iter().chain(self.conversation.iter().filter(|_| has_ended)) {
            origins.record(key, name, self.origin.clone()).await;
        }
    }

    /// The same recorder, to go on with once the client has gone.
    fn successor(&mut self) -> Option<Self> {
        let tab = Some(self.tab.take().filter(|tab| tab.response.is_some())?);
        let (gateway, key, origin) = (self.gateway.clone(), self.key.clone(), self.origin.clone());
        Some(Self { gateway, key, origin, is_kept: true, conversation: self.conversation.take(), tab })
    }

    async fn next(mut self, mut events: Lingering) -> Option<(Bytes, Self, Lingering)> {
        let run = poll_fn(|cx| events.poll_next(cx)).await?;
        for event in sse::events(&run) {
            let has = |field: &str| memmem::find(event, field.as_bytes()).is_some();
            if (has(r#""response""#) || has(r#""item""#))
                && let Some(data) = sse::data(event)
            {
                self.read(Bytes::copy_from_slice(&data)).await;
            }
        }
        Some((run, self, events))
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        if let Some(successor) = self.successor() {
            super::background::watch(successor);
        }
    }
}

type Next = Pin<Box<dyn Future<Output = Option<(Bytes, Recorder, Lingering)>> + Send>>;

/// A stream whose events each wait for their records. `None` once it has ended.
pub struct Recording(Option<Next>);

impl Recording {
    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Bytes>> {
        let Some(next) = &mut self.0 else { return Poll::Ready(None) };
        let step = ready!(next.as_mut().poll(cx));
        self.0 = None;
        Poll::Ready(step.map(|(run, recorder, events)| {
            self.0 = Some(Box::pin(recorder.next(events)));
            run
        }))
    }
}

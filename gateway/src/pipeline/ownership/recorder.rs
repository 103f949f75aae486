//! Records what an answer made before the client sees its id, so that any replica can take the next call.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use memchr::memmem;
use orkas_gateway_core::key::{Caller, Key};
use orkas_gateway_core::protocol::object::{Kind, Name};
use orkas_gateway_core::protocol::responses::stored::{self, Made};
use orkas_gateway_core::protocol::{Protocol, ReplySummary};
use orkas_gateway_core::sse;
use orkas_shared::tokens::Tokens;

use super::PendingRecord;
use super::background::OpenBill;
use crate::gateway::Gateway;
use crate::offload::{LARGE_BODY_BYTES, offload_if};
use crate::origins::Origin;
use crate::pipeline::call::{Call, Candidate};
use crate::pipeline::reply::{Reply, ReplyBody};
use crate::pipeline::{ActiveCall, meter};
use crate::upstream::{ProviderReply, ReplyContent};

/// The most items of one reply that are recorded.
const MAX_ITEMS: usize = 2_000;

pub struct Recorder {
    pub gateway: Arc<Gateway>,
    pub key: Arc<Key>,
    origin: Origin,
    pub is_kept: bool,
    is_completion: bool,
    /// The conversation that the response joins.
    conversation: Option<Name>,
    /// The open bill of a background response.
    pub open_bill: Option<OpenBill>,
}

impl Recorder {
    pub fn new(gateway: &Arc<Gateway>, caller: &Caller, origin: Origin) -> Self {
        let (gateway, key) = (gateway.clone(), caller.key.clone());
        Self {
            gateway,
            key,
            origin,
            is_kept: true,
            is_completion: false,
            conversation: None,
            open_bill: None,
        }
    }

    /// For a call that `candidate` has answered.
    pub(in crate::pipeline) fn of_call(
        gateway: &Arc<Gateway>,
        call: &Call,
        candidate: &Candidate,
        PendingRecord { storage, watch_permit }: PendingRecord,
        active: &mut ActiveCall,
    ) -> Box<Self> {
        let origin = Origin {
            deployment: candidate.target.provider.id.clone(),
            target: candidate.label.clone(),
            tokens: active.bill.as_ref().map_or(Tokens::ZERO, |bill| bill.counted_input).0,
            ..Origin::default()
        };
        let mut recorder = Box::new(Self::new(gateway, &call.caller, origin));
        recorder.is_kept = storage.is_kept;
        recorder.is_completion = storage.is_completion;
        recorder.conversation = storage.conversation;
        recorder.open_bill =
            watch_permit.map(|permit| OpenBill::open(permit, gateway, call, candidate, active));
        recorder
    }

    /// Relays a reply, each part of it only after what it made has been recorded.
    pub async fn relay(
        mut self: Box<Self>,
        reply: ProviderReply,
        protocol: &'static dyn Protocol,
        active: Box<ActiveCall>,
    ) -> Reply {
        match &reply.content {
            ReplyContent::Whole(body, _) if self.is_completion => {
                self.record_completion(body.clone(), protocol).await
            }
            ReplyContent::Whole(body, _) => self.read(body.clone()).await,
            ReplyContent::Stream(events) if self.is_completion => {
                self.record_completion(events.opening(), protocol).await
            }
            ReplyContent::Stream(_) => {}
        }
        meter::relay(reply, protocol, active).map(|body| match body {
            ReplyBody::Stream(events) if !self.is_completion => {
                let recorded = stream::unfold((self, events), |(mut recorder, mut events)| async {
                    let run = events.next().await?;
                    if let Ok(run) = &run {
                        recorder.read_events(run).await;
                    }
                    Some((run, (recorder, events)))
                });
                ReplyBody::Stream(recorded.fuse().boxed())
            }
            body => body,
        })
    }

    async fn record_completion(&self, reply: Bytes, protocol: &'static dyn Protocol) {
        let id = offload_if(reply.len() > LARGE_BODY_BYTES, move || {
            let mut summary = ReplySummary::new(protocol);
            summary.read(&reply);
            summary.id().map(str::to_owned)
        });
        if let Ok(Some(id)) = id.await {
            self.gateway
                .origins
                .record(&self.key, &Name { kind: Kind::Completion, id }, self.origin.clone())
                .await;
        }
    }

    /// Takes a whole reply, or one event's data.
    pub async fn read(&mut self, data: Bytes) {
        let is_kept = self.is_kept;
        let made = offload_if(data.len() > LARGE_BODY_BYTES, move || stored::made(&data, is_kept));
        let Made { object, has_ended, usage, service_tier, items } = made.await.unwrap_or_default();
        if let Some((bill, response)) = self.open_bill.as_mut().zip(object.as_ref()) {
            bill.response.get_or_insert_with(|| response.clone());
        }
        if let Some(bill) = self.open_bill.take_if(|_| has_ended) {
            bill.close(usage, service_tier);
        }

        let (origins, key) = (&self.gateway.origins, &self.key);
        for (name, tokens) in items.iter().take(MAX_ITEMS) {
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
        let open_bill = Some(self.open_bill.take().filter(|bill| bill.response.is_some())?);
        let (gateway, key, origin) = (self.gateway.clone(), self.key.clone(), self.origin.clone());
        Some(Self {
            gateway,
            key,
            origin,
            is_kept: true,
            is_completion: false,
            conversation: self.conversation.take(),
            open_bill,
        })
    }

    async fn read_events(&mut self, run: &[u8]) {
        for event in sse::events(run) {
            let has = |field: &str| memmem::find(event, field.as_bytes()).is_some();
            if (has(r#""response""#) || has(r#""item""#))
                && let Some(data) = sse::data(event)
            {
                self.read(Bytes::copy_from_slice(&data)).await;
            }
        }
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        if let Some(successor) = self.successor() {
            super::background::watch(successor);
        }
    }
}

//! Records what a reply made before the client sees its id, so that any replica can take the next call.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use memchr::memmem;
use orkas_gateway_core::key::Key;
use orkas_gateway_core::protocol::object::{ObjectKind, ObjectRef, Storage};
use orkas_gateway_core::protocol::responses::stored::{self, StoredReply};
use orkas_gateway_core::protocol::{Protocol, ReplySummary};
use orkas_gateway_core::sse;
use orkas_shared::tokens::Tokens;

use super::PendingRecord;
use super::background::BackgroundBill;
use crate::gateway::Gateway;
use crate::offload::{LARGE_BODY_BYTES, offload_if};
use crate::ownership::Origin;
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
    pub storage: Storage,
    pub background_bill: Option<BackgroundBill>,
}

impl Recorder {
    pub fn new(gateway: &Arc<Gateway>, key: &Arc<Key>, origin: Origin) -> Self {
        let (gateway, key) = (gateway.clone(), key.clone());
        let storage = Storage { is_kept: true, ..Storage::default() };
        Self { gateway, key, origin, storage, background_bill: None }
    }

    /// Creates the recorder of a call that `candidate` has answered.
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
        let mut recorder = Box::new(Self::new(gateway, &call.caller.key, origin));
        recorder.storage = storage;
        recorder.background_bill =
            watch_permit.map(|permit| BackgroundBill::open(permit, gateway, call, candidate, active));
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
            ReplyContent::Whole(body, _) if self.storage.is_completion => {
                self.record_completion(body.clone(), protocol).await
            }
            ReplyContent::Whole(body, _) => self.read(body.clone()).await,
            ReplyContent::Stream(events) if self.storage.is_completion => {
                self.record_completion(events.opening(), protocol).await
            }
            ReplyContent::Stream(_) => {}
        }
        meter::relay(reply, protocol, active).map(|body| match body {
            ReplyBody::Stream(events) if !self.storage.is_completion => {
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
            let completion = ObjectRef { kind: ObjectKind::Completion, id };
            self.gateway.ownership.origins.record(&self.key, &completion, self.origin.clone()).await;
        }
    }

    /// Takes a whole reply, or one event's data.
    pub async fn read(&mut self, data: Bytes) {
        let is_kept = self.storage.is_kept;
        let made = offload_if(data.len() > LARGE_BODY_BYTES, move || stored::read_reply(&data, is_kept));
        let StoredReply { object, has_ended, usage, service_tier, items } = made.await.unwrap_or_default();
        if let Some((bill, response)) = self.background_bill.as_mut().zip(object.as_ref()) {
            bill.response.get_or_insert_with(|| response.clone());
        }
        if let Some(bill) = self.background_bill.take_if(|_| has_ended) {
            bill.close(usage, service_tier);
        }

        let (origins, key) = (&self.gateway.ownership.origins, &self.key);
        for (name, tokens) in items.iter().take(MAX_ITEMS) {
            let origin = Origin { tokens: tokens.0, usage: None, service_tier: None, ..self.origin.clone() };
            origins.record(key, name, origin).await;
        }
        if let Some(usage) = usage.filter(|_| has_ended) {
            self.origin = self.origin.clone().with_usage(usage, service_tier);
        }
        for name in object.iter().chain(self.storage.conversation.iter().filter(|_| has_ended)) {
            origins.record(key, name, self.origin.clone()).await;
        }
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
        // A background response that is still running is polled by a new recorder.
        if let Some(bill) = self.background_bill.take().filter(|bill| bill.response.is_some()) {
            let mut successor = Self::new(&self.gateway, &self.key, self.origin.clone());
            successor.storage.conversation = self.storage.conversation.take();
            successor.background_bill = Some(bill);
            super::background::watch(successor);
        }
    }
}

//! Records what a reply made before the client sees its id, so that any replica can take the next call.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use orkas_gateway_core::key::Caller;
use orkas_gateway_core::protocol::Protocol;
use orkas_gateway_core::protocol::object::{ObjectKind, ObjectRef, Storage, StoredReplyReader};
use orkas_gateway_core::protocol::references::{Reference, ReferenceKind, References, may_hold_outputs};
use orkas_gateway_core::protocol::responses::stored::StoredReply;
use orkas_gateway_core::sse;
use orkas_shared::tokens::Tokens;

use super::PendingRecord;
use super::background::{self, BackgroundResponse};
use crate::gateway::Gateway;
use crate::offload::{LARGE_BODY_BYTES, offload_if};
use crate::ownership::{Details, Ending, Origin};
use crate::pipeline::call::{Call, Candidate};
use crate::pipeline::reply::{Reply, ReplyBody};
use crate::pipeline::{ActiveCall, meter};
use crate::upstream::{ProviderReply, ReplyContent};

/// The most items of one reply that are recorded.
const MAX_ITEMS: usize = 2_000;

pub struct Recorder {
    pub(super) gateway: Arc<Gateway>,
    pub(super) caller: Caller,
    origin: Origin,
    pub(super) storage: Storage,
    reader: StoredReplyReader,
    /// Whether the client reads what is already stored, and is not calling a model.
    pub(super) is_reading: bool,
    /// The shared objects that the request named.
    pub(super) shared: Vec<Reference>,
    pub(super) background: Option<Box<BackgroundResponse>>,
}

impl Recorder {
    /// Creates the recorder of a stored response or conversation.
    pub(super) fn new(gateway: &Arc<Gateway>, caller: &Caller, origin: Origin) -> Self {
        let storage = Storage { is_kept: true, ..Storage::default() };
        let (gateway, caller, reader) = (gateway.clone(), caller.clone(), StoredReplyReader::Responses);
        Self {
            gateway,
            caller,
            origin,
            storage,
            reader,
            is_reading: false,
            shared: Vec::new(),
            background: None,
        }
    }

    /// Creates the recorder of a call that `candidate` has answered.
    pub(in crate::pipeline) fn of_call(
        gateway: &Arc<Gateway>,
        call: &Call,
        candidate: &Candidate,
        PendingRecord { storage, shared, watch_permit }: PendingRecord,
        active: &mut ActiveCall,
    ) -> Box<Self> {
        let origin = Origin {
            deployment: candidate.target.provider.id.clone(),
            target: candidate.label.clone(),
            tokens: active.bill.as_ref().map_or(Tokens::ZERO, |bill| bill.counted_input).0,
            is_without_credential: call.caller.guest != 0
                && !candidate.target.provider.takes_client_credential(),
            ..Origin::default()
        };
        let reader = StoredReplyReader::new(call.protocol, &storage);
        let background =
            watch_permit.map(|it| BackgroundResponse::open(it, gateway, call, candidate, active));
        let (gateway, caller) = (gateway.clone(), call.caller.clone());
        Box::new(Self { gateway, caller, origin, storage, reader, is_reading: false, shared, background })
    }

    /// Records one reply among a batch's results, which the provider keeps as an object of this `kind`, if any.
    pub async fn record_batch_reply(
        gateway: &Arc<Gateway>,
        caller: &Caller,
        deployment: &str,
        reply: Bytes,
        kind: Option<ObjectKind>,
    ) {
        let mut recorder =
            Self::new(gateway, caller, Origin { deployment: deployment.into(), ..Origin::default() });
        recorder.reader = StoredReplyReader::of_batch_reply(kind);
        recorder.read(reply, true).await;
    }

    /// Relays a reply, each part of it only after what it made has been recorded.
    pub async fn relay(
        mut self: Box<Self>,
        reply: ProviderReply,
        protocol: &'static dyn Protocol,
        active: Box<ActiveCall>,
    ) -> Reply {
        for object in std::mem::take(&mut self.shared) {
            // The failure is logged, and the reply has been paid for.
            let _ = self.gateway.ownership.owners.record_shared(&object).await;
        }
        if let ReplyContent::Whole(body, _) = &reply.content {
            self.read(body.clone(), true).await;
        }
        meter::relay(reply, protocol, active).map(|body| match body {
            ReplyBody::Stream(events) => {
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

    async fn read_events(&mut self, run: &[u8]) {
        if !self.needs(run) {
            return;
        }
        for event in sse::events(run) {
            if self.needs(event)
                && let Some(data) = sse::data(event)
            {
                // The future is boxed so that it adds nothing to the size of every open stream.
                Box::pin(self.read(Bytes::copy_from_slice(&data), false)).await;
            }
        }
    }

    fn needs(&self, bytes: &[u8]) -> bool {
        self.reader.needs(bytes) || (self.caller.guest == 0 && may_hold_outputs(bytes))
    }

    /// Takes a whole reply, or one event's data.
    pub(super) async fn read(&mut self, data: Bytes, is_whole: bool) {
        let (mut reader, is_kept) = (std::mem::take(&mut self.reader), self.storage.is_kept);
        let has_key = self.caller.guest == 0;
        let read = offload_if(data.len() > LARGE_BODY_BYTES, move || {
            let outputs = (has_key && may_hold_outputs(&data)).then(|| References::of_model_reply(&data));
            (reader.read(&data, is_whole, is_kept), outputs.unwrap_or_default(), reader)
        });
        let Ok((reply, mut outputs, reader)) = read.await else { return };
        self.reader = reader;
        // A stored item that is read on its own may be one that a client wrote, with any ids in it.
        if self.is_reading && is_whole && reply.object.is_none() {
            outputs = References::default();
        }
        if let Some(object) = reply.object.as_ref().filter(|_| has_key && self.storage.is_compared) {
            outputs.add(ReferenceKind::Reply, &object.id);
        }

        // A response's watch is stored first, since the client may hang up at any of these awaits.
        if let Some((background, response)) = self.background.as_mut().zip(reply.object.as_ref())
            && !background.has_id()
        {
            let conversation = self.storage.conversation.as_ref();
            background.set_id(&response.id, &self.caller, &self.origin, conversation).await;
        }
        for (object, _) in outputs.iter() {
            let details = Details::at(&self.origin.deployment);
            self.gateway.ownership.owners.record_or_remember(&self.caller.key, object, &details).await;
        }
        self.record_origins(&reply).await;
        if reply.has_ended {
            let ending =
                Ending { usage: reply.usage, service_tier: reply.service_tier, details: reply.details };
            self.bill(reply.object.as_ref(), ending).await;
        }
    }

    async fn record_origins(&mut self, reply: &StoredReply) {
        let (origins, key) = (&self.gateway.ownership.origins, &self.caller.key);
        for (item, tokens) in reply.items.iter().take(MAX_ITEMS) {
            if item.kind == ObjectKind::Item && !self.may_own(item).await {
                continue;
            }
            let (deployment, target) = (self.origin.deployment.clone(), self.origin.target.clone());
            let is_without_credential = self.origin.is_without_credential;
            let origin =
                Origin { deployment, target, tokens: tokens.0, is_without_credential, ..Origin::default() };
            origins.record(key, item, origin).await;
        }
        if let Some(usage) = reply.usage.filter(|_| reply.has_ended) {
            self.origin = self.origin.clone().with_usage(usage, reply);
        }
        let joined = self.storage.conversation.iter().filter(|_| reply.has_ended);
        for object in reply.object.iter().filter(|_| self.storage.is_kept).chain(joined) {
            origins.record(key, object, self.origin.clone()).await;
        }
    }

    /// A client can give its input any id, and a list of stored items then shows that id. So an item's first owner
    /// is recorded, and a later read makes the item nobody else's.
    async fn may_own(&self, item: &ObjectRef) -> bool {
        if self.caller.guest != 0 || !self.storage.is_kept {
            return true;
        }
        let (owners, key) = (&self.gateway.ownership.owners, &self.caller.key);
        let item = Reference::new(ReferenceKind::History(ObjectKind::Item), &item.id);
        owners.record_or_remember(key, &item, &Details::default()).await;
        !self.is_reading || owners.is_anothers(key, &item).await == Ok(false)
    }

    async fn bill(&mut self, response: Option<&ObjectRef>, ending: Ending) {
        if let Some(background) = &mut self.background {
            if background.settle(&self.gateway, Some(ending)).await {
                self.background = None;
            }
        } else if let Some(response) = response.filter(|_| self.is_reading) {
            self.gateway.ownership.watches.report(&self.caller, &response.id, ending).await;
        }
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        // A background response that is still running is polled by a new recorder.
        if let Some(running) = self.background.take().filter(|background| background.has_id()) {
            let mut successor = Self::new(&self.gateway, &self.caller, self.origin.clone());
            successor.storage.conversation = self.storage.conversation.take();
            successor.background = Some(running);
            background::watch(successor);
        }
    }
}

//! Records the objects that a passed-on reply shows for the first time, before the client sees their ids.

use std::future::poll_fn;
use std::sync::Arc;

use bytes::Bytes;
use orkas_gateway_core::error::GatewayError;
use orkas_gateway_core::key::Caller;
use orkas_gateway_core::protocol::passthrough::batch::{self, LineBuffer};
use orkas_gateway_core::protocol::passthrough::{NewObjects, ReplyKind, StoredEndpoint};
use orkas_gateway_core::protocol::references::ReferenceKind;

use super::PassthroughCall;
use crate::gateway::Gateway;
use crate::offload::{LARGE_BODY_BYTES, offload_if};
use crate::ownership::Details;
use crate::pipeline::ownership::Recorder;
use crate::upstream::Download;

/// A longer line is handed on unread.
const MAX_LINE_BYTES: usize = 16 << 20;

pub struct ReplyRecorder {
    gateway: Arc<Gateway>,
    caller: Caller,
    details: Details,
    new_objects: NewObjects,
    kind: ReplyKind,
    buffer: LineBuffer,
    has_ended: bool,
}

impl ReplyRecorder {
    pub fn new(
        call: &PassthroughCall<'_>,
        endpoint: &StoredEndpoint<'_>,
        details: Details,
        kind: ReplyKind,
    ) -> Self {
        let (gateway, caller) = (call.gateway.clone(), call.caller.clone());
        let new_objects = endpoint.new_objects(&call.head.method);
        Self { gateway, caller, details, new_objects, kind, buffer: LineBuffer::default(), has_ended: false }
    }

    /// Takes the JSON of an object, or of a page of them.
    pub async fn record_description(&self, description: Bytes) -> Result<(), GatewayError> {
        let new_objects = self.new_objects;
        let objects =
            offload_if(description.len() > LARGE_BODY_BYTES, move || new_objects.read(&description)).await?;
        for (object, _) in objects.iter() {
            let is_batch_output = object.kind == ReferenceKind::BatchOutput;
            let details = Details { is_batch_output, ..self.details.clone() };
            self.gateway.ownership.owners.record(&self.caller.key, object, &details).await?;
        }
        Ok(())
    }

    /// Returns the next whole lines of a reply, once what they show has been recorded.
    pub async fn next_lines(&mut self, download: &mut Download) -> Result<Option<Bytes>, GatewayError> {
        while !self.has_ended {
            let chunk = poll_fn(|cx| download.poll_chunk(cx)).await?;
            self.has_ended = chunk.is_none();
            let mut lines = chunk.map_or_else(Vec::new, |chunk| self.buffer.push(&chunk));
            if self.has_ended || self.buffer.buffered() > MAX_LINE_BYTES {
                lines.append(&mut self.buffer.take());
            }
            let lines = Bytes::from(lines);
            for line in lines.split_inclusive(|byte| *byte == b'\n') {
                self.record_line(lines.slice_ref(line)).await?;
            }
            if !lines.is_empty() {
                return Ok(Some(lines));
            }
        }
        Ok(None)
    }

    async fn record_line(&self, line: Bytes) -> Result<(), GatewayError> {
        if self.kind == ReplyKind::Events {
            return self
                .record_description(line.slice_ref(line.strip_prefix(b"data:").unwrap_or_default()))
                .await;
        }
        let result = offload_if(line.len() > LARGE_BODY_BYTES, move || {
            batch::result_reply(&line).map(|(reply, kind)| (line.slice_ref(reply), kind))
        });
        if let Some((reply, kind)) = result.await? {
            let deployment = self.details.deployment.as_deref().unwrap_or_default();
            Recorder::record_batch_reply(&self.gateway, &self.caller, deployment, reply, kind).await;
        }
        Ok(())
    }
}

//! Files, batches and whatever else a provider keeps. With keys, a call reaches only its own key's objects.

use std::sync::Arc;

use bytes::Bytes;
use http::{Method, StatusCode, header};
use orkas_gateway_core::error::{ErrorKind, GatewayError};
use orkas_gateway_core::failover::Timeouts;
use orkas_gateway_core::json::Spliced;
use orkas_gateway_core::protocol::passthrough::{ReplyKind, STORED_CHATS, StoredEndpoint, UploadKind, form};
use orkas_gateway_core::protocol::references::References;
use orkas_gateway_core::protocol::references::places::OBJECT_REQUEST;
use orkas_gateway_core::provider::Target;

use super::batch::UploadScan;
use super::recorder::ReplyRecorder;
use super::{ForwardedReply, PassthroughCall, Payload, whole};
use crate::offload::{LARGE_BODY_BYTES, offload_if};
use crate::overload::Upload;
use crate::ownership::{Access, Details};
use crate::pipeline::ActiveCall;
use crate::pipeline::ownership::{Affinity, authorize, home_target, read_query};
use crate::upstream::Outgoing;

impl PassthroughCall<'_> {
    pub(super) async fn call_stored(
        &mut self,
        endpoint: StoredEndpoint<'_>,
        path: &str,
        body: Upload,
        active: &mut ActiveCall,
    ) -> Result<ForwardedReply, GatewayError> {
        if self.caller.guest != 0 {
            let target = self.target_at(None)?;
            return self.send(&target, path, Outgoing::Arriving(body), Timeouts::default(), active).await;
        }
        if endpoint.starts_job && !endpoint.starts_batch() {
            self.refuse_if_models_are_limited("the gateway cannot see which models this job would run")?;
        }
        let (at_path, own) = self.authorize_path(&endpoint).await?;
        let (body, mut references, scan) = self.read_body(&endpoint, body).await?;
        read_query(&mut references, self.head.uri.query(), &OBJECT_REQUEST);
        let mut in_body = self.authorize(&references).await?;
        let target = match at_path.deployment() {
            // Some servers let a client choose a completion's id, so it counts only where it was made.
            Some(home) if endpoint.collection == STORED_CHATS => {
                home_target(self.config, self.api, Some(home))?.0
            }
            home => self.target_at(home.or(in_body.deployment()))?,
        };
        at_path.withhold_credential(&mut self.head.headers);
        in_body.withhold_credential(&mut self.head.headers);
        if endpoint.starts_batch() {
            in_body.shared.extend(self.check_batch(&target, &references).await?);
        }
        if endpoint.below.is_empty() && self.head.method == Method::GET {
            return self.list_own(&target, &endpoint, path, active).await;
        }

        let reply = self.send(&target, path, body, Timeouts::default(), active).await?;
        if !reply.status().is_success() {
            return Ok(reply);
        }
        let details =
            Details { batch_models: self.finish_scan(scan).await, ..Details::at(&target.provider.id) };
        for object in at_path.shared.iter().chain(&in_body.shared) {
            self.gateway.ownership.owners.record_shared(object).await?;
        }
        // What comes back of a shared object is not the reader's.
        if own.is_none() && self.head.method != Method::POST {
            return Ok(reply);
        }
        let is_batch_output = own.is_some_and(|details| details.is_batch_output);
        let kind = endpoint.reply_kind(&self.head.method, reply.headers(), is_batch_output);
        let recorder = ReplyRecorder::new(self, &endpoint, details, kind);
        match kind {
            ReplyKind::Description => {
                let reply = whole(reply).await?;
                if let Err(error) = recorder.record_description(reply.body().clone()).await {
                    self.delete_unrecorded(&target, &endpoint, reply.body(), active).await;
                    return Err(error);
                }
                Ok(reply.map(Payload::Whole))
            }
            // A range could begin inside a line, at JSON that a model wrote.
            ReplyKind::Events | ReplyKind::BatchResults if reply.status() == StatusCode::OK => {
                Ok(reply.map(|payload| match payload {
                    Payload::Streaming(download, _) => Payload::Streaming(download, Some(Box::new(recorder))),
                    whole => whole,
                }))
            }
            _ => Ok(reply),
        }
    }

    pub(super) async fn authorize(&self, references: &References) -> Result<Affinity, GatewayError> {
        authorize(&self.gateway.ownership, self.config, &self.caller, references).await
    }

    /// Also returns the record of the object that the call acts on, if that is the caller's own.
    async fn authorize_path(
        &self,
        endpoint: &StoredEndpoint<'_>,
    ) -> Result<(Affinity, Option<Arc<Details>>), GatewayError> {
        let affinity = self.authorize(&endpoint.references()).await?;
        let Some(subject) = endpoint.subject().filter(|_| endpoint.collection != STORED_CHATS) else {
            return Ok((affinity, None));
        };
        match self.gateway.ownership.owners.access(self.config, &self.caller.key, &subject).await? {
            Access::Own(details) => Ok((affinity, Some(details))),
            _ if endpoint.changes_subject(&self.head.method) => Err(ErrorKind::SharedObject
                .error(format!("{:?} is shared, so this key may use it but not change it", subject.id))),
            _ => Ok((affinity, None)),
        }
    }

    async fn read_body(
        &mut self,
        endpoint: &StoredEndpoint<'_>,
        body: Upload,
    ) -> Result<(Outgoing, References, Option<UploadScan>), GatewayError> {
        let form = self.read_content_type()?;
        match endpoint.upload_kind(&self.head.method).filter(|_| form.is_some()) {
            Some(UploadKind::File) => {
                let (body, scan) = UploadScan::start(body);
                return Ok((body, References::default(), Some(scan)));
            }
            Some(UploadKind::Other) => return Ok((Outgoing::Arriving(body), References::default(), None)),
            None => {}
        }
        let (body, lists_models) = (body.whole().await?, endpoint.starts_batch());
        let read = offload_if(body.len() > LARGE_BODY_BYTES, move || {
            let mut references = if lists_models { References::with_models() } else { References::default() };
            references.read_body(&body, form.as_deref(), &OBJECT_REQUEST)?;
            Ok::<_, GatewayError>((Spliced::from(body).into(), references, None))
        });
        read.await?
    }

    /// Returns the parameters of a form's content type. It leaves one content type, and no encoding, so that
    /// the provider reads the body as the gateway does.
    pub(super) fn read_content_type(&mut self) -> Result<Option<String>, GatewayError> {
        let headers = &mut self.head.headers;
        if headers.get_all(header::CONTENT_ENCODING).iter().any(|encoding| encoding != "identity") {
            return Err(ErrorKind::InvalidRequest.error("the body must be sent uncompressed"));
        }
        let form = form::parameters(headers).map(str::to_owned);
        let given = headers.get(header::CONTENT_TYPE).filter(|_| form.is_some()).cloned();
        if self.head.method == Method::POST || headers.contains_key(header::CONTENT_TYPE) {
            let json = header::HeaderValue::from_static("application/json");
            headers.insert(header::CONTENT_TYPE, given.unwrap_or(json));
        }
        Ok(form)
    }

    /// Returns the deployment that keeps an object, or the default one if that has been renamed or removed.
    pub(super) fn target_at(&self, deployment: Option<&str>) -> Result<Target, GatewayError> {
        let home = home_target(self.config, self.api, deployment);
        Ok(home.or_else(|_| home_target(self.config, self.api, None))?.0)
    }

    /// No key could reach or delete a new object whose owner was not recorded.
    async fn delete_unrecorded(
        &mut self,
        target: &Target,
        endpoint: &StoredEndpoint<'_>,
        reply: &Bytes,
        active: &mut ActiveCall,
    ) {
        if let Some(path) = endpoint.path_of_new_object(&self.head.method, reply) {
            self.head.method = Method::DELETE;
            self.head.headers.remove(header::CONTENT_TYPE);
            let _ = self.send(target, &path, Spliced::default().into(), Timeouts::default(), active).await;
        }
    }
}

//! A batch's requests are held to the same owners and models as calls that are made directly.
//!
//! A file is read as it is uploaded. One that did not pass then, or came in parts or from elsewhere, is read
//! back from the provider when a batch names it.

use std::future::poll_fn;
use std::sync::Arc;

use http::{Method, StatusCode, header};
use orkas_gateway_core::error::{ErrorKind, GatewayError};
use orkas_gateway_core::failover::Timeouts;
use orkas_gateway_core::json::Spliced;
use orkas_gateway_core::protocol::passthrough::batch::{BatchScanner, DEFAULT_MODEL};
use orkas_gateway_core::protocol::passthrough::is_id;
use orkas_gateway_core::protocol::references::{Reference, ReferenceKind, References};
use orkas_gateway_core::provider::{Target, headers};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::PassthroughCall;
use crate::offload::{LARGE_BODY_BYTES, offload_if};
use crate::overload::Upload;
use crate::ownership::Access;
use crate::pipeline::ownership::not_found;
use crate::upstream::{self, Outgoing};

/// An upload is read on the serving thread and holds no memory for bodies, so a longer line is left for later.
const MAX_UPLOADED_LINE_BYTES: usize = 256 << 10;
const MAX_RECORDED_MODELS: usize = 8;

pub struct UploadScan(Arc<Mutex<BatchScanner>>);

impl UploadScan {
    pub fn start(form: Upload) -> (Outgoing, Self) {
        let scanner = Arc::new(Mutex::new(BatchScanner::of_form(MAX_UPLOADED_LINE_BYTES)));
        let scan = Self(scanner.clone());
        (Outgoing::Inspected(Box::new((form, Box::new(move |chunk| scanner.lock().push(chunk))))), scan)
    }
}

impl PassthroughCall<'_> {
    /// Returns the models that an uploaded file names, if it names no object but the caller's own.
    pub(super) async fn finish_scan(&self, scan: Option<UploadScan>) -> Option<Vec<String>> {
        let references = scan?.0.lock().finish().ok()?;
        let (models, affinity) = (models(&references), self.authorize(&references).await.ok()?);
        (models.len() <= MAX_RECORDED_MODELS && affinity.shared.is_empty()).then_some(models)
    }

    /// Checks the requests of a new batch, and returns the shared objects that its file names.
    pub(super) async fn check_batch(
        &self,
        target: &Target,
        batch: &References,
    ) -> Result<Vec<Reference>, GatewayError> {
        let (mut all_models, mut shared) = (models(batch), Vec::new());
        for id in batch.ids(ReferenceKind::BatchInput) {
            let file = Reference::new(ReferenceKind::BatchInput, id);
            if let Access::Own(details) =
                self.gateway.ownership.owners.access(self.config, &self.caller.key, &file).await?
                && let Some(models) = &details.batch_models
            {
                all_models.extend_from_slice(models);
            } else {
                let references = self.read_back(target, &file).await?;
                shared.extend(self.authorize(&references).await?.shared);
                all_models.extend(models(&references));
            }
        }
        if all_models.is_empty() || all_models.iter().any(|model| model == DEFAULT_MODEL) {
            self.refuse_if_models_are_limited("each request of a batch must name its model")?;
        }
        match all_models.iter().find(|model| !self.may_batch(target, model)) {
            Some(model) => Err(ErrorKind::ModelNotAllowed
                .error(format!("this key may not use the model {model:?} in a batch"))),
            None => Ok(shared),
        }
    }

    /// A batch's lines are not routed, so an allowed name counts only if its route sends it to this provider as it is.
    fn may_batch(&self, target: &Target, model: &str) -> bool {
        let is_sent_there =
            |it: &Target| it.provider.name == target.provider.name && it.model(model) == model;
        let is_routed =
            || self.config.route(model).is_some_and(|route| route.targets.iter().any(is_sent_there));
        self.caller.key.models.is_none() || (self.caller.key.may_use(model) && is_routed())
    }

    async fn read_back(&self, target: &Target, file: &Reference) -> Result<References, GatewayError> {
        if !is_id(&file.id) {
            return Err(not_found(file));
        }
        let url = target.provider.url(&format!("/files/{}/content", file.id), self.head.uri.query())?;
        let mut headers = headers::for_provider(&self.head.headers, &target.provider, self.api);
        // The client's own headers must not select a part of the file.
        for name in [header::RANGE, header::ACCEPT, header::CONTENT_TYPE] {
            headers.remove(name);
        }
        let (request, timeouts) =
            (upstream::request(Method::GET, url, headers, Spliced::default()), Timeouts::default());
        let deadline = Instant::now() + timeouts.first_byte;
        let (head, mut download) = upstream::open(&self.gateway.clients, request, deadline, timeouts).await?;
        if head.status != StatusCode::OK {
            let kind = if head.status.is_client_error() {
                ErrorKind::InvalidRequest
            } else {
                ErrorKind::UpstreamFailed
            };
            let message =
                format!("the batch's file must be checked, and the provider answered {} for it", head.status);
            return Err(kind.error(message));
        }
        let mut scanner = BatchScanner::of_file(self.config.server.max_body_bytes);
        while !scanner.has_failed()
            && let Some(chunk) = poll_fn(|cx| download.poll_chunk(cx)).await?
        {
            let is_long = scanner.buffered() + chunk.len() > LARGE_BODY_BYTES;
            let push = move || {
                scanner.push(&chunk);
                scanner
            };
            scanner = offload_if(is_long, push).await?;
        }
        offload_if(scanner.buffered() > LARGE_BODY_BYTES, move || scanner.finish()).await?
    }
}

fn models(references: &References) -> Vec<String> {
    references.ids(ReferenceKind::Model).map(str::to_owned).collect()
}

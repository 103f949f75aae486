//! The objects that a provider keeps. A call may name only its own key's, and goes to the target that has them.

mod access;
mod background;
mod recorder;
mod stored;

use std::sync::Arc;

use orkas_gateway_core::error::GatewayError;
use orkas_gateway_core::protocol::object::Storage;
use orkas_gateway_core::protocol::references::places::IdLayout;
use orkas_gateway_core::protocol::references::{Reference, References};

pub use access::{Affinity, authorize, not_found};
pub use background::resume_background_responses;
pub use recorder::Recorder;
pub use stored::{home_target, serve, serves};

use super::call::Call;
use crate::offload::LARGE_BODY_BYTES;
use crate::ownership::{Ownership, WatchPermit};
use crate::telemetry::CallKind;

/// What must be recorded of a call's reply.
pub struct PendingRecord {
    storage: Storage,
    shared: Vec<Reference>,
    /// Held by a background response until it ends.
    watch_permit: Option<WatchPermit>,
}

/// Refuses a call that names what its key does not own, and leaves it only the targets that have what it names.
pub async fn check(
    ownership: &Ownership,
    call: &mut Arc<Call>,
) -> Result<Option<Box<PendingRecord>>, GatewayError> {
    if call.kind != CallKind::Client {
        return Ok(None);
    }
    let (storage, references) = call.offload_if(call.document.novel_bytes() > LARGE_BODY_BYTES, read).await?;
    if storage.is_none() && references.is_empty() {
        return Ok(None);
    }
    Box::pin(check_references(ownership, call, storage, references)).await
}

fn read(call: &Call) -> (Option<Storage>, References) {
    let has_key = call.caller.guest == 0;
    let storage = call.protocol.storage(&call.document).filter(|it| has_key || it.keeps_history());
    if !has_key && storage.is_none() {
        return (None, References::default());
    }
    let places = call.protocol.id_places();
    let mut references = References::of_document(&call.document, places, &call.caches.scanned_items);
    read_query(&mut references, call.head.uri.query(), places);
    (storage, references)
}

async fn check_references(
    ownership: &Ownership,
    call: &mut Arc<Call>,
    storage: Option<Storage>,
    references: References,
) -> Result<Option<Box<PendingRecord>>, GatewayError> {
    let mut affinity = authorize(ownership, &call.config, &call.caller, &references).await?;
    if let Some(encrypted) = storage.as_ref().and_then(|it| it.encrypted.as_ref())
        && affinity.home.is_none()
        && let Ok(Some(origin)) = ownership.origins.find(&call.caller.key, encrypted).await
    {
        affinity.prefer(&origin, Some(encrypted.kind));
    }
    if affinity.home.is_some() {
        affinity.restrict_targets(Arc::make_mut(call))?;
    }
    let Some(storage) = storage else { return Ok(None) };
    let watch_permit = storage.is_background.then(|| ownership.watches.permit(&call.caller)).transpose()?;
    Ok(Some(Box::new(PendingRecord { storage, shared: affinity.shared, watch_permit })))
}

pub fn read_query(references: &mut References, query: Option<&str>, places: &'static IdLayout) {
    // Some servers also take a semicolon for a separator.
    for pairs in query.into_iter().flat_map(|query| query.split(';')) {
        for (name, value) in form_urlencoded::parse(pairs.as_bytes()) {
            references.read_field(&name, value.as_bytes(), false, places);
        }
    }
}

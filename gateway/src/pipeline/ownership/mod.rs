//! What a provider keeps of a call, mostly in the Responses API. Later calls that name it go back to the
//! target that made it, and only for the key that it was made for.

mod affinity;
mod background;
mod recorder;
mod stored;

use std::sync::Arc;

use orkas_gateway_core::error::GatewayError;
use orkas_gateway_core::protocol::object::Storage;
use tokio::sync::OwnedSemaphorePermit;

pub use recorder::Recorder;
pub use stored::{home_target, serve, serves};

use super::call::Call;
use crate::ownership::Ownership;
use crate::telemetry::CallKind;

/// What must be recorded of a call's reply.
pub struct PendingRecord {
    storage: Storage,
    /// Held by a background response until it ends.
    watch_permit: Option<OwnedSemaphorePermit>,
}

/// Refuses a call that names what its key does not own, and leaves it only the targets that have what it names.
pub async fn check(
    Ownership { origins, watches, .. }: &Ownership,
    call: &mut Arc<Call>,
) -> Result<Option<Box<PendingRecord>>, GatewayError> {
    if call.kind != CallKind::Client {
        return Ok(None);
    }
    let storage = call.offload_if(call.is_large(), |call| call.protocol.storage(&call.document)).await?;
    let Some(storage) = storage.filter(|storage| !storage.is_completion || call.caller.guest == 0) else {
        return Ok(None);
    };
    let affinity = Box::pin(affinity::look_up(origins, &call.caller, &storage.references)).await?;
    affinity.restrict_targets(Arc::make_mut(call))?;
    let watch_permit = storage.is_background.then(|| watches.permit()).transpose()?;
    Ok(Some(Box::new(PendingRecord { storage, watch_permit })))
}

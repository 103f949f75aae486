//! Tells the limits whose request the current task serves, so that no function has to pass that on.

use std::cell::{Cell, RefCell};
use std::pin::pin;

use super::pool::Tenant;
use super::{MEMORY, METRICS, REQUESTS, RequestGuard, Shed};
use crate::workers::{self, LARGE_BODY_BYTES};

tokio::task_local! {
    static SCOPE: RequestScope;
}

/// A body of the smallest parts has about one object in this many bytes.
const MIN_BYTES_PER_OBJECT: usize = 32;

#[derive(Clone, Copy, Default)]
pub struct BodySize {
    pub bytes: usize,
    pub objects: usize,
}

#[derive(Default)]
struct RequestScope {
    /// `None` until the request's key is known.
    tenant: Cell<Option<Tenant>>,
    /// The largest body that the request has read, its reply included.
    body: Cell<BodySize>,
    /// `None` for work that has no client.
    request: RefCell<Option<RequestGuard>>,
}

/// Runs the handler of a client's request, and returns its reply with the guard that the reply's body must keep.
///
/// `handler` is a closure because a future that is passed as an argument would take its memory twice.
pub async fn serve<F: Future>(
    request: RequestGuard,
    handler: impl FnOnce() -> F,
) -> (F::Output, RequestGuard) {
    let scope = RequestScope { request: Some(request).into(), ..RequestScope::default() };
    let mut handling = pin!(SCOPE.scope(scope, handler()));
    let reply = handling.as_mut().await;
    let request = handling.take_value().and_then(|scope| scope.request.take());
    (reply, request.expect("only this function takes the guard"))
}

/// Runs a call that has no client, such as a shadow's copy, as a tenant of its own.
pub fn serve_detached<F: Future>(tenant: Tenant, body: BodySize, call: F) -> impl Future<Output = F::Output> {
    SCOPE.scope(
        RequestScope { tenant: Some(tenant).into(), body: body.into(), ..RequestScope::default() },
        call,
    )
}

/// Counts the current request, and all that it goes on to hold, against `tenant`.
pub fn admit(tenant: Tenant) -> Result<(), Shed> {
    let _ = SCOPE.try_with(|scope| scope.tenant.set(Some(tenant)));
    let Some(slot) = REQUESTS.try_take_one(tenant) else {
        let has_too_many_connections = METRICS.connections.get() as usize > REQUESTS.limit();
        return Err(if has_too_many_connections { Shed::Connections } else { Shed::Requests });
    };
    // Even a small request would be paid for, and then have no room for its reply.
    if MEMORY.is_exceeded_by(tenant) {
        return Err(Shed::Memory);
    }
    let _ = SCOPE.try_with(|scope| {
        if let Some(request) = &mut *scope.request.borrow_mut() {
            request.admit(slot);
        }
    });
    Ok(())
}

pub(super) fn tenant() -> Tenant {
    SCOPE.try_with(|scope| scope.tenant.get()).ok().flatten().unwrap_or_default()
}

/// Returns a guard that keeps the current request open after its reply, or `None` if its key is not known.
pub(super) fn extend_request() -> Option<RequestGuard> {
    let extend =
        |scope: &RequestScope| scope.tenant.get().and(Some(scope.request.borrow().as_ref()?.extend()));
    SCOPE.try_with(extend).ok()?
}

/// Takes note of a body that has been read whole, and moves its request off the serving thread if it is large.
pub async fn on_body(bytes: usize) {
    // A small body's objects are not worth counting, so it is taken to have as many as it could.
    let objects = if bytes <= LARGE_BODY_BYTES { bytes / MIN_BYTES_PER_OBJECT } else { 0 };
    record_body(BodySize { bytes, objects });
    workers::move_if(bytes > LARGE_BODY_BYTES).await;
}

pub fn record_body(body: BodySize) {
    let larger =
        |old: BodySize| BodySize { bytes: old.bytes.max(body.bytes), objects: old.objects.max(body.objects) };
    let _ = SCOPE.try_with(|scope| scope.body.update(larger));
}

/// The current request's tenant and its largest body; `None` for the gateway's own work.
pub fn current_request() -> Option<(Tenant, BodySize)> {
    SCOPE.try_with(|scope| Some((scope.tenant.get()?, scope.body.get()))).ok()?
}

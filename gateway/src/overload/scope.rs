//! Tells the limits whose request the current task serves, so that no function has to pass that on.

use std::cell::{Cell, RefCell};
use std::pin::pin;

use super::pool::Tenant;
use super::{MEMORY, METRICS, REQUESTS, RequestGuard, Shed};

tokio::task_local! {
    static SCOPE: Scope;
}

#[derive(Default)]
struct Scope {
    /// `None` until the request's key is known.
    tenant: Cell<Option<Tenant>>,
    /// The length of the largest body that the request has read, its reply included.
    body_bytes: Cell<usize>,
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
    let scope = Scope { request: Some(request).into(), ..Scope::default() };
    let mut handling = pin!(SCOPE.scope(scope, handler()));
    let reply = handling.as_mut().await;
    let request = handling.take_value().and_then(|scope| scope.request.take());
    (reply, request.expect("only this function takes the guard"))
}

/// Runs a call that has no client, such as a shadow's, as a tenant of its own.
pub fn serve_detached<F: Future>(
    tenant: Tenant,
    body_bytes: usize,
    call: F,
) -> impl Future<Output = F::Output> {
    SCOPE
        .scope(Scope { tenant: Some(tenant).into(), body_bytes: body_bytes.into(), ..Scope::default() }, call)
}

/// Counts the current request, and all that it goes on to hold, against `tenant`.
pub fn admit(tenant: Tenant) -> Result<(), Shed> {
    let _ = SCOPE.try_with(|scope| scope.tenant.set(Some(tenant)));
    let mut slot = REQUESTS.lease(tenant);
    if !slot.can_grow_to(1) {
        let has_too_many_connections = METRICS.connections.get() as usize > REQUESTS.limit();
        return Err(if has_too_many_connections { Shed::Connections } else { Shed::Requests });
    }
    // Even a small request would be paid for, and then have no room for its reply.
    if MEMORY.is_exceeded_by(tenant) {
        return Err(Shed::Memory);
    }
    slot.grow_to(1);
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
    let extend = |scope: &Scope| scope.tenant.get().and(Some(scope.request.borrow().as_ref()?.extend()));
    SCOPE.try_with(extend).ok()?
}

pub fn record_body(length: usize) {
    let _ = SCOPE.try_with(|scope| scope.body_bytes.update(|largest| largest.max(length)));
}

/// The current request's tenant and the length of its largest body; `None` for the gateway's own work.
pub fn current_request() -> Option<(Tenant, usize)> {
    SCOPE.try_with(|scope| Some((scope.tenant.get()?, scope.body_bytes.get()))).ok()?
}

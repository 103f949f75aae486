//! The routes for health probes and Prometheus.

use axum::Router;
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use axum::routing::get;
use utoipa::OpenApi;

use super::auth::Authed;
use super::{ApiError, RouteGroup, SharedApi};

pub fn group() -> RouteGroup {
    #[derive(OpenApi)]
    #[openapi(paths(healthz, readyz, metrics))]
    struct Docs;

    let routes = Router::new().route("/healthz", get(healthz)).route("/readyz", get(readyz));
    (routes.route("/metrics", get(metrics)), Docs::openapi())
}

/// Whether the process is alive
#[utoipa::path(get, path = "/healthz", security(()), responses((status = 200, description = "Alive")))]
async fn healthz() -> &'static str {
    "ok\n"
}

/// Whether the store of runs answers
#[utoipa::path(
    get, path = "/readyz", security(()),
    responses((status = 200, description = "Ready"), (status = 503, description = "Not ready", body = ApiError))
)]
async fn readyz(State(api): State<SharedApi>) -> Result<&'static str, ApiError> {
    api.service.probe().await?;
    Ok("ok\n")
}

/// Prometheus metrics
#[utoipa::path(get, path = "/metrics", responses((status = 200, description = "The metrics", body = String)))]
async fn metrics(Authed(api, caller): Authed) -> Result<impl IntoResponse, ApiError> {
    Ok(([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], api.service.metrics(&caller).await?))
}

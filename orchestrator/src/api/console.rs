//! Serves the console's files. They hold no data, so they need no token.

use axum::Router;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Redirect};
use axum::routing::get;

use super::read::Path;
use super::{ApiError, RouteGroup};
use crate::console::files;

pub fn group() -> RouteGroup {
    // The redirect is relative, like all the page's URLs, so that a proxy can serve the daemon under a prefix.
    let enter = get(async || Redirect::temporary("console/"));
    let routes = Router::new()
        .route("/", enter.clone())
        .route("/console", enter)
        .route("/console/", get(async || serve("index.html")))
        .route("/console/{*name}", get(async |Path(name): Path<String>| serve(&name)));
    (routes, utoipa::openapi::OpenApi::default())
}

fn serve(name: &str) -> Result<impl IntoResponse + use<>, ApiError> {
    let (media_type, text) = files::find(name)
        .ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, "not_found", "the console has no such file"))?;
    let headers = [
        (header::CONTENT_TYPE, media_type),
        (header::CONTENT_SECURITY_POLICY, files::POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-cache"),
    ];
    Ok((headers, text))
}

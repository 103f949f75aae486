//! The HTTP front. Each file holds one group of routes with its part of the OpenAPI document.

mod audit;
mod auth;
mod catalogue;
mod chat;
mod console;
mod documents;
mod events;
mod health;
mod large;
mod listen;
mod memory;
mod memory_files;
mod memory_items;
mod nodes;
mod overview;
mod proposals;
mod read;
mod reply;
mod runs;
mod sessions;
mod snapshots;
mod unexpected_input;

use std::sync::Arc;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::{Method, StatusCode, Uri};
use tokio_util::sync::CancellationToken;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, Ref, ResponseBuilder};
use utoipa::{OpenApi, ToSchema};

pub use chat::Chats;
pub use listen::listen;
use reply::ApiError;

use crate::console::GatewayAdmin;
use crate::service::Service;

pub struct Api {
    pub service: Arc<Service>,
    pub gateway: Option<GatewayAdmin>,
    pub max_body_bytes: usize,
    /// Ends long-polling requests and event streams at a shutdown.
    pub stopping: CancellationToken,
    pub chats: Chats,
}

type SharedApi = Arc<Api>;
type RouteGroup = (Router<SharedApi>, utoipa::openapi::OpenApi);

fn groups() -> Vec<RouteGroup> {
    vec![
        memory::group(),
        memory_files::group(),
        memory_items::group(),
        sessions::group(),
        documents::group(),
        proposals::group(),
        runs::group(),
        snapshots::group(),
        chat::group(),
        nodes::group(),
        events::group(),
        audit::group(),
        catalogue::group(),
        health::group(),
        overview::group(),
        console::group(),
    ]
}

pub fn router(api: Api) -> Router {
    let routes = groups().into_iter().fold(Router::new(), |all, (routes, _)| all.merge(routes));
    let api = Arc::new(api);
    routes
        .route_layer(axum::middleware::from_fn_with_state(api.clone(), unexpected_input::refuse))
        .fallback(async |uri: Uri| {
            let cause = format!("there is no route {}; /openapi.json lists them", uri.path());
            ApiError::new(StatusCode::NOT_FOUND, "not_found", cause)
        })
        .method_not_allowed_fallback(async |method: Method, uri: Uri| {
            let cause = format!("{} does not take {method}", uri.path());
            ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", cause)
        })
        .layer(DefaultBodyLimit::max(api.max_body_bytes))
        .with_state(api)
}

pub fn openapi() -> utoipa::openapi::OpenApi {
    #[derive(OpenApi)]
    #[openapi(
        info(title = "Orkas", description = "Durable flows. Times are milliseconds since the Unix epoch."),
        security(("token" = []), ())
    )]
    struct Head;

    let mut document = groups().into_iter().fold(Head::openapi(), |all, (_, part)| all.merge_from(part));
    // Every route that needs a token can be refused.
    let json = Content::new(Some(Ref::from_schema_name(ApiError::name())));
    let refused = ResponseBuilder::new().description("Refused").content("application/json", json).build();
    for path in document.paths.paths.values_mut() {
        let operations = [&mut path.get, &mut path.post, &mut path.put, &mut path.patch, &mut path.delete];
        for operation in operations.into_iter().flatten().filter(|operation| operation.security.is_none()) {
            operation
                .responses
                .responses
                .entry("default".to_owned())
                .or_insert_with(|| refused.clone().into());
        }
    }
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", bearer);
    document
}

//! Permanent memory's documents. Only an admin changes them here.

use axum::routing::get;
use axum::{Json, Router};
use orkas_core::run::Scope;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, OpenApi, ToSchema};

use super::auth::Authed;
use super::read::{Body, Path, QueryParams, page_size};
use super::{ApiError, RouteGroup};
use crate::access::Role;
use crate::memory::permanent::{Author, Content, DocumentVersion};

pub fn group() -> RouteGroup {
    #[derive(OpenApi)]
    #[openapi(paths(list_documents, list_versions, write_document, retire_document))]
    struct Docs;

    let one = get(list_versions).put(write_document).delete(retire_document);
    let routes = Router::new()
        .route("/v1/memory/{scope}/documents", get(list_documents))
        .route("/v1/memory/{scope}/documents/{name}", one);
    (routes, Docs::openapi())
}

#[derive(Serialize, ToSchema)]
struct DocumentVersions {
    versions: Vec<DocumentVersion>,
}

/// List the rules, profiles and knowledge that are in force
#[utoipa::path(
    get, path = "/v1/memory/{scope}/documents", params(("scope" = String, Path)),
    responses((status = 200, description = "In order of name", body = DocumentVersions))
)]
async fn list_documents(
    Authed(api, caller): Authed,
    Path(scope): Path<Scope>,
) -> Result<Json<DocumentVersions>, ApiError> {
    let versions = api.service.memory(&caller, Role::Viewer, &scope)?.permanent.in_force(&scope).await?;
    Ok(Json(DocumentVersions { versions }))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct VersionParams {
    /// Only versions with a lower number.
    before: Option<u32>,
    limit: Option<usize>,
}

/// List a document's versions
#[utoipa::path(
    get, path = "/v1/memory/{scope}/documents/{name}", params(("scope" = String, Path), ("name" = String, Path), VersionParams),
    responses((status = 200, description = "Newest first", body = DocumentVersions))
)]
async fn list_versions(
    Authed(api, caller): Authed,
    Path((scope, name)): Path<(Scope, String)>,
    QueryParams(VersionParams { before, limit }): QueryParams<VersionParams>,
) -> Result<Json<DocumentVersions>, ApiError> {
    let permanent = &api.service.memory(&caller, Role::Viewer, &scope)?.permanent;
    let versions = permanent.versions(&scope, &name, before.unwrap_or(u32::MAX), page_size(limit)?).await?;
    Ok(Json(DocumentVersions { versions }))
}

/// Write a document's next version
#[utoipa::path(
    put, path = "/v1/memory/{scope}/documents/{name}", request_body = Content,
    params(("scope" = String, Path), ("name" = String, Path)),
    responses((status = 200, description = "The version now in force", body = DocumentVersion))
)]
async fn write_document(
    Authed(api, caller): Authed,
    Path((scope, name)): Path<(Scope, String)>,
    Body(content): Body<Content>,
) -> Result<Json<DocumentVersion>, ApiError> {
    let permanent = &api.service.memory(&caller, Role::Admin, &scope)?.permanent;
    Ok(Json(permanent.write(Author::person(&caller), &scope, &name, &content).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct RetireParams {
    /// Also destroys the text of every version and proposal.
    #[serde(default)]
    erase: bool,
}

#[derive(Serialize, ToSchema)]
struct DocumentRetired {
    name: String,
}

/// Take a document out of force
#[utoipa::path(
    delete, path = "/v1/memory/{scope}/documents/{name}", params(("scope" = String, Path), ("name" = String, Path), RetireParams),
    responses((status = 200, description = "Done", body = DocumentRetired))
)]
async fn retire_document(
    Authed(api, caller): Authed,
    Path((scope, name)): Path<(Scope, String)>,
    QueryParams(RetireParams { erase }): QueryParams<RetireParams>,
) -> Result<Json<DocumentRetired>, ApiError> {
    let (permanent, author) =
        (&api.service.memory(&caller, Role::Admin, &scope)?.permanent, Author::person(&caller));
    if erase {
        permanent.erase(author, &scope, &name).await?;
    } else {
        permanent.retire(author, &scope, &name).await?;
    }
    Ok(Json(DocumentRetired { name }))
}

//! `GET /v1/models`: the routes that have a name, and what providers list for those that have a glob.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Request, Response, StatusCode};
use percent_encoding::percent_decode_str;

use super::{below_base, identify, json_reply};
use crate::gateway::Gateway;
use crate::overload::Upload;
use crate::report::Report;
use crate::upstream;
use orkas_gateway_core::config::Config;
use orkas_gateway_core::error::ErrorKind;
use orkas_gateway_core::failover::{CallError, Timeouts};
use orkas_gateway_core::json::{self, Json, Spliced};
use orkas_gateway_core::key::Key;
use orkas_gateway_core::provider::headers;
use orkas_gateway_core::provider::{Api, Provider};

const PATH: &str = "/models";
const TIMEOUTS: Timeouts = Timeouts { first_byte: Duration::from_secs(10), idle: Duration::from_secs(10) };

/// A model's name, and the JSON that describes it.
type Entry = (String, String);

pub fn serves(path: &str) -> bool {
    path.strip_prefix(PATH).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

pub async fn answer(
    gateway: &Gateway,
    config: &Config,
    api: Api,
    mut request: Request<Upload>,
    report: &mut Report,
) -> Result<Response<Bytes>, CallError> {
    let key = identify(gateway, config, request.headers_mut(), report).await?.key;
    let all = entries(gateway, config, &key, api, request.headers());
    let Some(name) =
        below_base(request.uri().path()).strip_prefix("/models/").filter(|name| !name.is_empty())
    else {
        return Ok(json_reply(StatusCode::OK, list(api, &all.await?)));
    };
    // It is looked up in the list, so a client's text never becomes part of a provider's URL.
    let name = percent_decode_str(name).decode_utf8_lossy();
    let entry = match config.route(&name).filter(|_| key.may_use(&name)) {
        Some(route) if !route.is_glob() || route.targets[0].model.is_some() => Some(describe(api, &name)),
        Some(_) => all.await?.into_iter().find(|(listed, _)| *listed == name).map(|(_, entry)| entry),
        None => None,
    };
    let entry =
        entry.ok_or_else(|| ErrorKind::NoRoute.error(format!("the gateway lists no model {name:?}")))?;
    Ok(json_reply(StatusCode::OK, entry))
}

async fn entries(
    gateway: &Gateway,
    config: &Config,
    key: &Key,
    api: Api,
    client: &HeaderMap,
) -> Result<Vec<Entry>, CallError> {
    let (mut names, mut entries, mut failure) = (HashSet::new(), Vec::new(), None);
    let named = config.routes.iter().filter(|route| !route.is_glob() && key.may_use(&route.name));
    for route in named.filter(|route| names.insert(route.name.clone())) {
        entries.push((route.name.clone(), describe(api, &route.name)));
    }

    for deployments in providers_behind_globs(config).chunk_by(|a, b| a.name == b.name) {
        let (provider, mut listed) = (deployments[0], None);
        for deployment in deployments {
            match listing(gateway, deployment, api, client).await {
                Ok(listing) => {
                    listed = Some(listing);
                    break;
                }
                Err(evidence) => failure = Some(evidence),
            }
        }
        let Some(listing) = listed else { continue };
        let is_served_there = |name: &str| {
            config
                .route(name)
                .is_some_and(|route| route.targets.iter().any(|target| target.provider.name == provider.name))
        };
        for entry in Json::parse(&listing).unwrap_or(Json::NULL).get("data").items() {
            let Some(name) = entry.get("id").text().map(String::from) else { continue };
            if key.may_use(&name) && is_served_there(&name) && names.insert(name.clone()) {
                let is_in_clients_shape = entry.get("type").is("model") == (api == Api::Anthropic);
                let entry =
                    if is_in_clients_shape { entry.source().to_owned() } else { describe(api, &name) };
                entries.push((name, entry));
            }
        }
    }
    match failure {
        Some(evidence) if entries.is_empty() => Err(evidence),
        _ => Ok(entries),
    }
}

fn describe(api: Api, name: &str) -> String {
    let id = json::quote(name);
    match api {
        Api::OpenAi => format!(r#"{{"id":{id},"object":"model","created":0,"owned_by":"orkas"}}"#),
        Api::Anthropic => {
            format!(
                r#"{{"id":{id},"type":"model","display_name":{id},"created_at":"1970-01-01T00:00:00Z","lifecycle":"active"}}"#
            )
        }
    }
}

fn list(api: Api, entries: &[Entry]) -> String {
    let data = entries.iter().map(|(_, entry)| entry.as_str()).collect::<Vec<_>>().join(",");
    let [first, last] = [entries.first(), entries.last()]
        .map(|entry| entry.map_or("null".to_owned(), |(name, _)| json::quote(name)));
    match api {
        Api::OpenAi => format!(r#"{{"object":"list","data":[{data}]}}"#),
        Api::Anthropic => {
            format!(r#"{{"data":[{data}],"has_more":false,"first_id":{first},"last_id":{last}}}"#)
        }
    }
}

fn providers_behind_globs(config: &Config) -> Vec<&Arc<Provider>> {
    let targets = config.routes.iter().filter(|route| route.is_glob()).flat_map(|route| &route.targets);
    let mut providers: Vec<_> =
        targets.filter(|target| target.model.is_none()).map(|target| &target.provider).collect();
    providers.sort_by_key(|provider| (&provider.name, &provider.id));
    providers.dedup_by_key(|provider| &provider.id);
    providers
}

async fn listing(
    gateway: &Gateway,
    provider: &Provider,
    api: Api,
    client: &HeaderMap,
) -> Result<Bytes, CallError> {
    let mut request = Request::new(Spliced::default());
    // Anthropic's pages hold 20 unless asked.
    *request.uri_mut() =
        provider.url(PATH, (provider.api_for(api) == Api::Anthropic).then_some("limit=1000"))?;
    *request.headers_mut() = headers::for_provider(client, provider, api);
    match upstream::fetch(&gateway.clients, request, TIMEOUTS).await? {
        reply if reply.status().is_success() => Ok(reply.into_body()),
        reply => Err(CallError::Provider(Box::new(reply))),
    }
}

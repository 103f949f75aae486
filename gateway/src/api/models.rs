//! `GET /v1/models`: the routes that have a name, and what providers list for those that have a glob.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Method, Request, Response, StatusCode};
use orkas_gateway_core::config::Config;
use orkas_gateway_core::error::ErrorKind;
use orkas_gateway_core::failover::{CallError, Timeouts};
use orkas_gateway_core::json::Spliced;
use orkas_gateway_core::key::Caller;
use orkas_gateway_core::protocol::model_list::{self, ListedModel, describe};
use orkas_gateway_core::provider::{Api, Provider, headers, vendor};
use percent_encoding::percent_decode_str;

use super::below_base;
use crate::gateway::Gateway;
use crate::overload::Upload;
use crate::pipeline::reply::json_reply;
use crate::pipeline::{ActiveCall, authenticate};
use crate::upstream;

const PATH: &str = "/models";
const TIMEOUTS: Timeouts = Timeouts { first_byte: Duration::from_secs(10), idle: Duration::from_secs(10) };

pub fn serves(path: &str) -> bool {
    path.strip_prefix(PATH).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

pub async fn serve(
    gateway: &Gateway,
    config: &Config,
    api: Api,
    mut request: Request<Upload>,
    active: &mut ActiveCall,
) -> Result<Response<Bytes>, CallError> {
    let caller = authenticate(&gateway.keyring, config, request.headers_mut(), active).await?;
    let all = entries(gateway, config, &caller, api, request.headers());
    let Some(name) =
        below_base(request.uri().path()).strip_prefix("/models/").filter(|name| !name.is_empty())
    else {
        return Ok(json_reply(StatusCode::OK, model_list::write(api, &all.await?)));
    };
    // It is looked up in the list, so a client's text never becomes part of a provider's URL.
    let name = percent_decode_str(name).decode_utf8_lossy();
    let entry = match config.route(&name).filter(|_| caller.key.may_use(&name)) {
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
    caller: &Caller,
    api: Api,
    client: &HeaderMap,
) -> Result<Vec<ListedModel>, CallError> {
    let key = &caller.key;
    let (mut names, mut entries, mut last_error) = (HashSet::new(), Vec::new(), None);
    let named = config.routes.iter().filter(|route| !route.is_glob() && key.may_use(&route.name));
    for route in named.filter(|route| names.insert(route.name.clone())) {
        entries.push((route.name.clone(), describe(api, &route.name)));
    }

    // A client's own credential is for one vendor. Other vendors are not asked, and local servers are asked without it.
    let mut providers = providers_behind_globs(config);
    let preferred = config.default_provider(api).into_iter().chain(providers.iter().copied());
    let recipient = vendor::recipient(headers::credential(client), api, preferred);
    let is_denied =
        |it: &Provider| it.takes_client_credential() && !recipient.is_some_and(|own| own.has_same_vendor(it));
    providers.retain(|it| !is_denied(it) || it.vendor.is_none());
    let mut anonymous = client.clone();
    headers::remove_credentials(&mut anonymous);

    for deployments in providers.chunk_by(|a, b| a.name == b.name) {
        let (provider, mut listed) = (deployments[0], None);
        for deployment in deployments {
            match listing(gateway, deployment, api, if is_denied(deployment) { &anonymous } else { client })
                .await
            {
                Ok(listing) => {
                    listed = Some(listing);
                    break;
                }
                Err(error) => last_error = Some(error),
            }
        }
        let Some(listing) = listed else { continue };
        let is_served_there = |name: &str| {
            config
                .route(name)
                .is_some_and(|route| route.targets.iter().any(|target| target.provider.name == provider.name))
        };
        let mut is_offered =
            |name: &String| key.may_use(name) && is_served_there(name) && names.insert(name.clone());
        let offered: Vec<_> = model_list::read(api, &listing).filter(|(name, _)| is_offered(name)).collect();
        for entry in offered {
            if gateway.ownership.owners.may_use_model(config, caller, &entry.0).await {
                entries.push(entry);
            }
        }
    }
    match last_error {
        Some(error) if entries.is_empty() => Err(error),
        _ => Ok(entries),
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
    // Anthropic's pages hold 20 models unless more are asked for.
    let url = provider.url(PATH, (provider.api_for(api) == Api::Anthropic).then_some("limit=1000"))?;
    let headers = headers::for_provider(client, provider, api);
    let request = upstream::request(Method::GET, url, headers, Spliced::default());
    match upstream::fetch(&gateway.clients, request, TIMEOUTS).await? {
        reply if reply.status().is_success() => Ok(reply.into_body()),
        reply => Err(CallError::Provider(Box::new(reply))),
    }
}

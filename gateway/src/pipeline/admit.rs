//! The steps that need only a request's headers.

use http::HeaderMap;
use orkas_gateway_core::config::Config;
use orkas_gateway_core::error::GatewayError;
use orkas_gateway_core::key::Caller;

use super::{ActiveCall, reserve};
use crate::keys::Keyring;
use crate::overload::{self, Shed, Tenant};
use crate::quota::Quota;

pub async fn authenticate(
    keyring: &Keyring,
    config: &Config,
    headers: &mut HeaderMap,
    active: &mut ActiveCall,
) -> Result<Caller, GatewayError> {
    let caller = keyring.identify(config, headers).await?;
    active.record.request.key = Some(caller.key.clone());
    active.record.request.tenant = Tenant::of(&caller);
    overload::admit(active.record.request.tenant).map_err(Shed::refuse)?;
    Ok(caller)
}

/// Refuses a caller that is over its rates or has spent a budget, before its body costs any memory or time.
pub async fn admit(quota: &Quota, config: &Config, caller: &Caller) -> Result<(), GatewayError> {
    quota.admit(caller, reserve::team(config, &caller.key)?.as_ref()).await
}

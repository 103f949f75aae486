//! Checks an entry of `providers`. An entry with several deployments becomes one `Provider` for each.

use std::collections::BTreeMap;

use http::{HeaderMap, HeaderName, HeaderValue};
use orkas_gateway_core::key::Keys;
use orkas_gateway_core::provider::headers;
use orkas_gateway_core::provider::vendor::Vendor;
use orkas_gateway_core::provider::{Address, Api, Credential, Provider};
use orkas_gateway_core::settings::{FieldError, Secret, check_name};

use super::file::{DeploymentEntry, ProviderEntry};
use super::preset::Preset;

/// Returns one provider for each deployment.
pub(super) fn check(name: &str, entry: &ProviderEntry, keys: &Keys) -> Result<Vec<Provider>, FieldError> {
    let at = format!("providers.{name}");
    check_name(&at, name)?;
    if entry.api_version.is_some() && entry.preset != Some(Preset::Azure) {
        return Err(FieldError::new(format!("{at}.api_version"), "needs `preset: azure`"));
    }
    if entry.deployments.is_empty() {
        return Ok(vec![check_deployment(name, &at, entry, &DeploymentEntry::default(), keys)?]);
    }
    if entry.deployments.values().all(|deployment| deployment.weight == Some(0)) {
        return Err(FieldError::new(format!("{at}.deployments"), "one must have a weight above 0"));
    }
    let deployment = |(own_name, own): (&String, &DeploymentEntry)| {
        let at = format!("{at}.deployments.{own_name}");
        check_name(&at, own_name)?;
        Ok(Provider { id: format!("{name}:{own_name}"), ..check_deployment(name, &at, entry, own, keys)? })
    };
    entry.deployments.iter().map(deployment).collect()
}

fn check_deployment(
    name: &str,
    at: &str,
    entry: &ProviderEntry,
    own: &DeploymentEntry,
    keys: &Keys,
) -> Result<Provider, FieldError> {
    let preset = entry.preset;
    let is_azure = preset == Some(Preset::Azure);
    let base_url = own.base_url.as_deref().or(entry.base_url.as_deref()).or_else(|| preset?.base_url());
    let address = match base_url {
        Some(url) if is_azure => Address::of_azure(url, entry.api_version.as_deref()),
        Some(url) => Address::parse(url),
        None if is_azure => Err("is needed: the resource's endpoint, https://NAME.openai.azure.com"),
        None => Err("is needed, unless a `preset` gives it"),
    };

    let mut headers = extra_headers(&format!("providers.{name}"), &entry.headers)?;
    headers.extend(extra_headers(at, &own.headers)?);
    let key =
        |scheme, key| sensitive(scheme, key).map_err(|cause| FieldError::new(format!("{at}.api_key"), cause));
    let credential = match own.api_key.as_ref().or(entry.api_key.as_ref()) {
        Some(secret) if is_azure => {
            headers.insert("api-key", key("", secret)?);
            Credential::InHeaders
        }
        Some(secret) => Credential::Configured { bare: key("", secret)?, bearer: key("Bearer ", secret)? },
        None if !headers::credential(&headers).is_empty() => Credential::InHeaders,
        None if keys.is_empty() => Credential::Clients,
        None => Credential::None,
    };
    let default_api = if preset == Some(Preset::Anthropic) { Api::Anthropic } else { Api::OpenAi };
    let address = address.map_err(|cause| FieldError::new(format!("{at}.base_url"), cause))?;
    let presets_vendor = || Vendor::of_host(Address::parse(preset?.base_url()?).ok()?.host());
    let hosts_preset = (address.host() == "api.openai.com").then_some(Preset::OpenAi);
    Ok(Provider {
        vendor: Vendor::of_host(if is_azure { "azure.com" } else { address.host() }).or_else(presets_vendor),
        name: name.to_owned(),
        id: name.to_owned(),
        weight: own.weight.unwrap_or(1),
        credential,
        headers,
        output_limit_field: entry
            .output_limit_field
            .or(preset.or(hosts_preset).map(Preset::output_limit_field)),
        stream_usage: entry.stream_usage.unwrap_or(preset.is_none_or(Preset::stream_usage)),
        catalogue_prefix: preset.and_then(Preset::catalogue_prefix),
        address,
        api: entry.api.or((preset.is_some() || !entry.speaks_any_api).then_some(default_api)),
    })
}

fn extra_headers(at: &str, written: &BTreeMap<String, Secret>) -> Result<HeaderMap, FieldError> {
    let mut headers = HeaderMap::new();
    for (name, value) in written {
        let invalid = |cause: &str| FieldError::new(format!("{at}.headers.{name}"), cause);
        let name = HeaderName::try_from(name).map_err(|_| invalid("is not a header's name"))?;
        if headers::is_set_by_gateway(&name) {
            return Err(invalid("is a header that the gateway sets itself"));
        }
        let value = sensitive("", value).map_err(|cause| invalid(&cause))?;
        if headers.try_insert(name, value).map_err(|_| invalid("is one header too many"))?.is_some() {
            return Err(invalid("is given twice"));
        }
    }
    Ok(headers)
}

fn sensitive(scheme: &str, secret: &Secret) -> Result<HeaderValue, String> {
    let mut value = HeaderValue::try_from([scheme, secret.expose()].concat())
        .map_err(|_| "holds a character that a header cannot carry")?;
    value.set_sensitive(true);
    Ok(value)
}

//! Which providers may get a client's own credential: only those of the one vendor that it is for.

use std::sync::Arc;

use super::{Api, Credential, Provider};

/// A company that hosts models, and whose keys work nowhere else.
#[derive(Debug, PartialEq, Eq)]
pub struct Vendor {
    pub name: &'static str,
    domain: &'static str,
    api: Api,
    /// How its keys begin, where no other vendor's do.
    key_prefixes: &'static [&'static str],
}

static VENDORS: [Vendor; 10] = [
    Vendor::new("OpenAI", "api.openai.com", &["sk-proj-", "sk-svcacct-", "sk-admin-"]),
    Vendor { api: Api::Anthropic, ..Vendor::new("Anthropic", "api.anthropic.com", &["sk-ant-"]) },
    Vendor::new("Azure", "azure.com", &[]),
    Vendor::new("DeepSeek", "api.deepseek.com", &[]),
    Vendor::new("Alibaba Cloud", "aliyuncs.com", &[]),
    Vendor::new("Groq", "api.groq.com", &["gsk_"]),
    Vendor::new("Mistral", "api.mistral.ai", &[]),
    Vendor::new("OpenRouter", "openrouter.ai", &["sk-or-"]),
    Vendor::new("Google", "googleapis.com", &["AIza"]),
    Vendor::new("xAI", "api.x.ai", &["xai-"]),
];

impl Vendor {
    const fn new(name: &'static str, domain: &'static str, key_prefixes: &'static [&'static str]) -> Self {
        Self { name, domain, api: Api::OpenAi, key_prefixes }
    }

    pub fn of_host(host: &str) -> Option<&'static Self> {
        let host = host.to_ascii_lowercase();
        let is_within =
            |domain| host.strip_suffix(domain).is_some_and(|sub| sub.is_empty() || sub.ends_with('.'));
        VENDORS.iter().find(|vendor| is_within(vendor.domain))
    }

    pub fn of_key(key: &[u8]) -> Option<&'static Self> {
        VENDORS
            .iter()
            .find(|vendor| vendor.key_prefixes.iter().any(|prefix| key.starts_with(prefix.as_bytes())))
    }
}

impl Provider {
    pub fn takes_client_credential(&self) -> bool {
        matches!(self.credential, Credential::Clients)
    }

    /// False if the form of `key` shows that it is another vendor's.
    pub fn may_get_key(&self, key: &[u8], client_api: Api) -> bool {
        match (Vendor::of_key(key), self.vendor) {
            (None, _) => true,
            (Some(issuer), Some(own)) => issuer == own,
            // An unknown host may be a proxy for the issuer, unless the call is translated out of the issuer's API.
            (Some(issuer), None) => [client_api, issuer.api].contains(&self.api_for(client_api)),
        }
    }

    /// Whether a credential for one of the two is also for the other.
    pub fn has_same_vendor(&self, other: &Self) -> bool {
        self.name == other.name
            || self.address.has_same_host(&other.address)
            || (self.vendor.is_some() && self.vendor == other.vendor)
    }
}

/// The provider that a client's `key` is for, among those of a route in their order: the issuer if the key shows
/// it, or else the first that takes clients' credentials.
pub fn recipient<'a>(
    key: &[u8],
    client_api: Api,
    providers: impl Iterator<Item = &'a Arc<Provider>>,
) -> Option<&'a Arc<Provider>> {
    let issuer = Vendor::of_key(key);
    let possible = providers.filter(|it| it.takes_client_credential() && it.may_get_key(key, client_api));
    possible.min_by_key(|provider| issuer.is_some() && provider.vendor != issuer)
}

//! Tools behind a URL. No redirect is followed, so headers and arguments go only where the operator said.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::time::Duration;

use orkas_shared::retry_after::retry_after;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, RequestBuilder, Response, StatusCode, Url};
use serde_json::{Map, Value};
use std::time::SystemTime;
use tokio::time::Instant;

use super::ToolCall;
use super::config::{HttpConfig, Method, SetupError};
use super::error::ToolError;
use super::output::{OutputParser, RawOutput};
use super::pattern::{ArgPattern, as_text};
use super::secret::{Secret, Secrets};
use super::spool::Spool;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MIN_RETRY_DELAY: Duration = Duration::from_millis(100);
const MAX_ERROR_BODY_BYTES: usize = 64 << 10;

pub struct Endpoint {
    pub url: ArgPattern,
    pub secrets: Secrets,
    method: reqwest::Method,
    headers: HeaderMap,
}

impl Endpoint {
    pub fn new(config: &HttpConfig) -> Result<Self, SetupError> {
        let url = ArgPattern::parse(config.url.expose());
        let past_host = url.head.split_once("://").is_some_and(|(_, rest)| rest.contains(['/', '?']));
        if !url.is_literal() && !past_host {
            return Err(SetupError::at("url", "an argument may stand only in the path or the query"));
        }
        let secrets = Secrets::of(config.headers.values(), Some(&parse_url(&config.url)?));
        let method = match config.method {
            Method::Get => reqwest::Method::GET,
            Method::Post => reqwest::Method::POST,
            Method::Put => reqwest::Method::PUT,
            Method::Patch => reqwest::Method::PATCH,
            Method::Delete => reqwest::Method::DELETE,
        };
        Ok(Self { url, secrets, method, headers: parse_headers(&config.headers)? })
    }

    pub async fn call(
        &self,
        call: &ToolCall<'_>,
        output: &OutputParser,
        repeatable: bool,
        timeout: Duration,
    ) -> Result<RawOutput, ToolError> {
        let (client, began) = (client(repeatable)?, Instant::now());
        loop {
            let response = self.request(client, call)?.send().await.map_err(send_error)?;
            if response.status().is_success() {
                return read(response, output).await;
            }
            match retry_delay(&response, repeatable)
                .filter(|retry_delay| *retry_delay < timeout.saturating_sub(began.elapsed()))
            {
                Some(retry_delay) => tokio::time::sleep(retry_delay).await,
                None => return Err(read_error_response(response).await),
            }
        }
    }

    fn request(&self, client: &Client, call: &ToolCall<'_>) -> Result<RequestBuilder, ToolError> {
        let mut request = client.request(self.method.clone(), self.address(call.args)?);
        let in_url = |name: &str| self.url.names().any(|used| used == name);
        let rest = call.args.as_object().into_iter().flatten().filter(|(name, _)| !in_url(name));
        request = if matches!(self.method, reqwest::Method::GET | reqwest::Method::DELETE) {
            request.query(&rest.flat_map(|(name, value)| query_pairs(name, value)).collect::<Vec<_>>())
        } else if self.url.is_literal() {
            request.json(call.args)
        } else {
            request.json(&rest.map(|(name, value)| (name.clone(), value.clone())).collect::<Map<_, _>>())
        };
        request = request.header("idempotency-key", call.key);
        Ok(request.header("traceparent", call.traceparent).headers(self.headers.clone()))
    }

    fn address(&self, args: &Value) -> Result<String, ToolError> {
        // These values would name another path even if they were percent-encoded.
        let changes_path = |name: &&str| matches!(args[*name].as_str(), Some("" | "." | ".."));
        match self.url.names().find(changes_path) {
            Some(name) => Err(ToolError::argument(name, "cannot be empty, `.` or `..`")),
            None => self.url.fill(args, |text| percent_encoded(&text)),
        }
    }
}

pub fn parse_url(url: &Secret) -> Result<Url, SetupError> {
    match Url::parse(url.expose()) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        Ok(_) => Err(SetupError::at("url", "must start with http:// or https://")),
        Err(error) => Err(SetupError::at("url", format!("not a URL: {error}"))),
    }
}

pub fn parse_headers(headers: &BTreeMap<String, Secret>) -> Result<HeaderMap, SetupError> {
    let parse = |(name, value): (&String, &Secret)| {
        let invalid = |cause| SetupError::at(&format!("headers.{name}"), cause);
        let name = HeaderName::try_from(name).map_err(|_| invalid("not a header's name"))?;
        let mut value = HeaderValue::try_from(value.expose())
            .map_err(|_| invalid("a header cannot hold a line break or a control character"))?;
        value.set_sensitive(true);
        Ok((name, value))
    };
    headers.iter().map(parse).collect()
}

/// A pooled connection may close just as a call is sent on it, which looks like a lost reply. So each call that cannot
/// be repeated gets a new connection.
pub fn client(keep_connections: bool) -> Result<&'static Client, ToolError> {
    static CLIENTS: [OnceLock<reqwest::Result<Client>>; 2] = [const { OnceLock::new() }; 2];
    let client = CLIENTS[usize::from(keep_connections)].get_or_init(|| {
        Client::builder()
            .user_agent(concat!("orkas/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_max_idle_per_host(if keep_connections { 256 } else { 0 })
            .build()
    });
    client.as_ref().map_err(ToolError::HttpSetup)
}

pub fn send_error(error: reqwest::Error) -> ToolError {
    ToolError::Request(error.without_url())
}
pub fn status_error(status: StatusCode, body: &str) -> ToolError {
    let body = if status.is_redirection() { "redirects are not followed" } else { body };
    ToolError::Status { status, body: body.to_owned() }
}

async fn read(mut response: Response, output: &OutputParser) -> Result<RawOutput, ToolError> {
    let mut body = Spool::default();
    while let Some(chunk) = response.chunk().await.map_err(send_error)? {
        output.check_size(body.bytes() + chunk.len())?;
        body.push(&chunk);
    }
    Ok(RawOutput::Bytes(body))
}

async fn read_error_response(mut response: Response) -> ToolError {
    let mut body = Vec::new();
    while let Ok(Some(chunk)) = response.chunk().await {
        if body.len() + chunk.len() > MAX_ERROR_BODY_BYTES {
            // The body is dropped whole, because truncating it could split a secret and defeat redaction.
            return status_error(response.status(), "");
        }
        body.extend_from_slice(&chunk);
    }
    status_error(response.status(), &String::from_utf8_lossy(&body))
}

/// Returns how long the server asks to wait, if it is safe to send the call again.
fn retry_delay(response: &Response, repeatable: bool) -> Option<Duration> {
    let may_resend = response.status() == 429 || (repeatable && response.status() == 503);
    let delay = retry_after(response.headers(), SystemTime::now()).filter(|_| may_resend)?;
    Some(delay.max(MIN_RETRY_DELAY))
}

/// A list repeats its name, and a null is left out.
fn query_pairs<'a>(name: &'a str, value: &'a Value) -> impl Iterator<Item = (&'a str, String)> {
    let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    values.iter().filter(|value| !value.is_null()).map(move |value| (name, as_text(value)))
}

fn percent_encoded(text: &str) -> String {
    percent_encoding::utf8_percent_encode(text, RESERVED).to_string()
}

const RESERVED: &percent_encoding::AsciiSet =
    &percent_encoding::NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

//! A plain HTTP client that never retries. Each request has its own connection, so dropping it hangs up.

use std::fmt::Display;
use std::pin::Pin;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;

use super::{Value, in_time};

/// Await it for the whole answer, or [`Request::open`] it to read as the answer arrives.
#[must_use]
pub struct Request(http::Request<Full<Bytes>>);

impl Request {
    pub fn get(url: &str) -> Self {
        Self(http::Request::get(url).body(Full::default()).unwrap())
    }

    pub fn post(url: &str, body: impl Into<Bytes>) -> Self {
        let request = http::Request::post(url).body(Full::new(body.into())).unwrap();
        Self(request).header("content-type", "application/json")
    }

    pub fn sending(mut self, method: &str, body: impl Display) -> Self {
        *self.0.method_mut() = method.parse().unwrap();
        *self.0.body_mut() = body.to_string().into();
        self
    }

    pub fn header(mut self, name: &'static str, value: impl Display) -> Self {
        let value = HeaderValue::from_bytes(value.to_string().as_bytes()).unwrap();
        self.0.headers_mut().insert(HeaderName::from_static(name), value);
        self
    }

    pub fn key(self, key: &str) -> Self {
        self.header("authorization", format!("Bearer {key}"))
    }

    pub async fn open(self) -> Arriving {
        let (head, rest) = self.send().await.unwrap().into_parts();
        Arriving {
            answer: ClientReply { status: head.status, headers: head.headers, body: Vec::new() },
            rest,
        }
    }

    /// Nothing if the connection fails first.
    pub async fn status(self) -> Option<StatusCode> {
        self.send().await.ok().map(|answer| answer.status())
    }

    /// For polling a server that starts. An open port proves nothing: some open it, close it and only then serve.
    pub async fn succeeds(self) -> bool {
        self.status().await.is_some_and(|status| status.is_success())
    }

    /// Whether the connection fails before the answer is whole.
    pub async fn breaks_off(self) -> bool {
        let Ok(answer) = self.send().await else { return true };
        in_time("the answer's end", answer.into_body().collect()).await.is_err()
    }

    /// Sends it in the background. Aborting the task hangs up.
    pub fn spawn(self) -> tokio::task::JoinHandle<ClientReply> {
        tokio::spawn(self.into_future())
    }

    async fn send(self) -> Result<http::Response<Incoming>, hyper_util::client::legacy::Error> {
        let client = Client::builder(TokioExecutor::new()).build_http();
        in_time("an answer", client.request(self.0)).await
    }
}

impl IntoFuture for Request {
    type Output = ClientReply;
    type IntoFuture = Pin<Box<dyn Future<Output = ClientReply> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async { self.open().await.finish().await })
    }
}

/// An answer whose body has not ended yet.
pub struct Arriving {
    answer: ClientReply,
    rest: Incoming,
}

impl Arriving {
    pub async fn read_until(&mut self, text: &str) {
        while !self.answer.text().contains(text) {
            assert!(self.read().await, "the answer ended without {text:?}: {}", self.answer.text());
        }
    }

    pub async fn finish(mut self) -> ClientReply {
        while self.read().await {}
        self.answer
    }

    async fn read(&mut self) -> bool {
        let Some(frame) = in_time("more of the answer", self.rest.frame()).await else { return false };
        self.answer.body.extend(frame.unwrap().into_data().unwrap_or_default());
        true
    }
}

pub struct ClientReply {
    pub status: StatusCode,
    headers: HeaderMap,
    pub body: Vec<u8>,
}

impl ClientReply {
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.status, StatusCode::OK, "{}", self.text());
        self
    }

    /// Checks that this is one of the gateway's own errors.
    #[track_caller]
    pub fn refused(self, status: u16, code: &str) -> Self {
        assert_eq!(self.status, status, "{}", self.text());
        assert_eq!(self.json()["error"]["code"], code, "{}", self.text());
        self
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    #[track_caller]
    pub fn number(&self, header: &str) -> u64 {
        self.header(header).unwrap_or_else(|| panic!("no {header} in {:?}", self.headers)).parse().unwrap()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|error| panic!("{error}: {}", self.text()))
    }

    /// The JSON events of a stream.
    pub fn events(&self) -> Vec<Value> {
        let text = self.text();
        let data = text.lines().filter_map(|line| line.strip_prefix("data:")).map(str::trim);
        data.filter(|data| *data != "[DONE]").map(|data| serde_json::from_str(data).unwrap()).collect()
    }

    /// What the model said in a chat completion, streamed or not.
    pub fn said(&self) -> String {
        if self.header("content-type").is_some_and(|kind| kind.starts_with("text/event-stream")) {
            self.events()
                .iter()
                .filter_map(|event| event["choices"][0]["delta"]["content"].as_str())
                .collect()
        } else {
            self.json()["choices"][0]["message"]["content"].as_str().unwrap_or_default().into()
        }
    }
}

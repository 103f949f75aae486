//! The scripted model and the failing tools, served for one trial. Every peer meets the same delays and faults.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use fastrand::Rng;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::task;

const FAILING_PERCENT: u8 = 15;
const TOOL_MILLIS: std::ops::RangeInclusive<u64> = 100..=500;
const BYTES_PER_TOKEN: usize = 4;

#[derive(Default)]
pub struct CallCounts {
    pub tokens: usize,
    pub model_calls: usize,
    pub tool_calls: usize,
    pub tool_failures: usize,
    tries: HashMap<u64, u64>,
}

pub struct MockServices {
    pub address: SocketAddr,
    model_latency: Duration,
    counts: Mutex<CallCounts>,
}

impl MockServices {
    /// `thinking` is how long the model takes over a reply.
    pub async fn start(model_latency: Duration) -> Result<Arc<Self>> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let mocks =
            Arc::new(Self { address: listener.local_addr()?, model_latency, counts: Mutex::default() });
        let served = mocks.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                socket.set_nodelay(true).ok();
                let mocks = served.clone();
                let service = service_fn(move |request| mocks.clone().answer(request));
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
            }
        });
        Ok(mocks)
    }

    pub fn counts(&self) -> MutexGuard<'_, CallCounts> {
        self.counts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn answer(
        self: Arc<Self>,
        request: http::Request<Incoming>,
    ) -> Result<http::Response<Full<Bytes>>> {
        let is_tool = request.uri().path() == "/tool";
        let body: Value = serde_json::from_slice(&request.into_body().collect().await?.to_bytes())?;
        let (delay, status, body) = if is_tool { self.look_up(&body) } else { self.complete(&body) };
        tokio::time::sleep(delay).await;
        let response = http::Response::builder().status(status).header("content-type", "application/json");
        Ok(response.body(body.to_string().into())?)
    }

    /// The Nth attempt at a key has the same delay and outcome for every peer.
    fn look_up(&self, args: &Value) -> (Duration, u16, Value) {
        let (key, mut counts) = (args["key"].as_u64().unwrap_or_default(), self.counts());
        let tries = *counts.tries.entry(key).and_modify(|tries| *tries += 1).or_insert(1);
        let mut random = Rng::with_seed(key | tries << 48);
        let (delay, fails) =
            (Duration::from_millis(random.u64(TOOL_MILLIS)), random.u8(..100) < FAILING_PERCENT);
        counts.tool_calls += 1;
        counts.tool_failures += usize::from(fails);
        if fails {
            return (delay, 503, json!({"error": "try again"}));
        }
        (delay, 200, json!({"key": key, "value": task::value_of(key)}))
    }

    fn complete(&self, request: &Value) -> (Duration, u16, Value) {
        let message = task::reply(request["messages"].as_array().map_or(&[], Vec::as_slice));
        let tokens = |part: &Value| part.to_string().len() / BYTES_PER_TOKEN;
        let (input, output) = (tokens(&request["messages"]) + tokens(&request["tools"]), tokens(&message));
        let mut counts = self.counts();
        counts.tokens += input + output;
        counts.model_calls += 1;
        let reason = if message["tool_calls"].is_null() { "stop" } else { "tool_calls" };
        let choices = [json!({"index": 0, "message": message, "finish_reason": reason})];
        let usage = json!({"prompt_tokens": input, "completion_tokens": output});
        (self.model_latency, 200, json!({"object": "chat.completion", "choices": choices, "usage": usage}))
    }
}

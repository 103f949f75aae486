//! A provider that costs as little as it can, on a thread of its own.

use std::convert::Infallible;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::net::SocketAddr;
use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream;
use http_body_util::{BodyExt, Either, Full, StreamBody};
use hyper::body::{Body, Frame, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use memchr::memmem;
use serde_json::{Value, json};
use tokio::net::TcpListener;

pub const STREAM_WORDS: usize = 50;
/// This is the size of MiniLM's vectors.
const DIMENSIONS: usize = 384;

/// Keeps chunks apart, as a model does. Sent at once, they would reach a proxy in one read.
const CHUNK_PAUSE: Duration = Duration::from_millis(1);

/// A request for this `user` gets a word every few seconds for as long as it listens.
pub const ENDLESS_USER: &str = "endless-listener";
const ENDLESS_PAUSE: Duration = Duration::from_secs(5);

static COMPLETION: LazyLock<Bytes> = LazyLock::new(|| {
    let message = json!({"role": "assistant", "content": " word".repeat(STREAM_WORDS)});
    let choices = json!([{"index": 0, "message": message, "finish_reason": "stop"}]);
    envelope("chat.completion", choices, usage()).into()
});

static CHUNKS: LazyLock<Vec<Bytes>> = LazyLock::new(|| {
    let event = |choices, usage| format!("data: {}\n\n", envelope("chat.completion.chunk", choices, usage));
    let word =
        event(json!([{"index": 0, "delta": {"content": " word"}, "finish_reason": null}]), Value::Null);
    let stop = event(json!([{"index": 0, "delta": {}, "finish_reason": "stop"}]), Value::Null);
    let mut chunks = vec![Bytes::from(word); STREAM_WORDS];
    chunks.push(format!("{stop}{}data: [DONE]\n\n", event(json!([]), usage())).into());
    chunks
});

fn envelope(object: &str, choices: Value, usage: Value) -> String {
    let (id, model) = ("chatcmpl-Bq4zXn0c7Kd2LwYh9TfRu1mVe8sAj", "gpt-4o-2024-08-06");
    json!({"id": id, "object": object, "created": 1_750_000_000, "model": model, "choices": choices, "usage": usage})
        .to_string()
}

fn usage() -> Value {
    json!({"prompt_tokens": 100, "completion_tokens": STREAM_WORDS, "total_tokens": 100 + STREAM_WORDS})
}

/// A text's vector is the sum of a random one for each word, so texts that share words are near.
fn embeddings(request: &Value) -> String {
    let embed = |(index, text): (usize, &Value)| {
        let mut vector = vec![0_i32; DIMENSIONS];
        for word in text.as_str().unwrap_or_default().split(|c: char| !c.is_alphanumeric()) {
            let mut random =
                fastrand::Rng::with_seed(BuildHasherDefault::<DefaultHasher>::new().hash_one(word));
            vector.iter_mut().for_each(|sum| *sum += i32::from(random.i8(..)));
        }
        json!({"index": index, "embedding": vector})
    };
    let data: Vec<Value> = request["input"].as_array().into_iter().flatten().enumerate().map(embed).collect();
    json!({"object": "list", "data": data, "usage": usage()}).to_string()
}

/// Whether this is one of our answers, relayed to its end.
pub fn is_whole(answer: &[u8]) -> bool {
    memmem::rfind(answer, br#""finish_reason":"stop""#).is_some()
}

pub fn start() -> std::io::Result<SocketAddr> {
    let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
    listener.set_nonblocking(true)?;
    let address = listener.local_addr()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    std::thread::spawn(move || runtime.block_on(accept(listener)));
    Ok(address)
}

async fn accept(listener: std::net::TcpListener) -> std::io::Result<()> {
    let listener = TcpListener::from_std(listener)?;
    loop {
        let (socket, _) = listener.accept().await?;
        socket.set_nodelay(true)?;
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service_fn(answer)));
    }
}

async fn answer(
    request: http::Request<Incoming>,
) -> anyhow::Result<http::Response<impl Body<Data = Bytes, Error = Box<dyn std::error::Error + Send + Sync>>>>
{
    let wants_vectors = request.uri().path().ends_with("/embeddings");
    let body = request.into_body().collect().await?.to_bytes();
    let (content_type, body) = if wants_vectors {
        ("application/json", Either::Right(Full::new(embeddings(&serde_json::from_slice(&body)?).into())))
    } else if memmem::find(&body, br#""stream":true"#).is_some() {
        let is_endless = memmem::find(&body, ENDLESS_USER.as_bytes()).is_some();
        let frames = stream::unfold(0, move |index| async move {
            let chunk = CHUNKS.get(if is_endless { 0 } else { index })?.clone();
            if index > 0 {
                tokio::time::sleep(if is_endless { ENDLESS_PAUSE } else { CHUNK_PAUSE }).await;
            }
            Some((Ok::<_, Infallible>(Frame::data(chunk)), index + 1))
        });
        ("text/event-stream", Either::Left(StreamBody::new(frames)))
    } else {
        ("application/json", Either::Right(Full::new(COMPLETION.clone())))
    };
    Ok(http::Response::builder().header("content-type", content_type).body(body)?)
}

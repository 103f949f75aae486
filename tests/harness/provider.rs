//! A mock provider that follows a script and records what it was sent. It lives as long as its test.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use futures_util::stream;
use http::request::Parts;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Body, Frame, Incoming};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use super::reply::Step;
use super::{Reply, Value, chat, eventually};

#[derive(Clone)]
pub struct Call {
    pub head: Parts,
    pub body: Bytes,
    pub at: Instant,
    /// Counts from 0, in the order in which connections were accepted.
    pub connection: usize,
}

impl Call {
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.headers.get(name).map(|value| value.to_str().unwrap())
    }
}

struct State {
    script: VecDeque<Reply>,
    otherwise: Box<dyn Fn(&Call) -> Reply + Send>,
    calls: Vec<Call>,
    hang_ups: usize,
}

type Shared = Arc<Mutex<State>>;

pub struct Provider {
    pub url: String,
    state: Shared,
}

impl Provider {
    /// Answers as a healthy chat model until told otherwise.
    pub async fn start() -> Self {
        Self::listen(None).await
    }

    pub async fn start_tls(acceptor: TlsAcceptor) -> Self {
        Self::listen(Some(acceptor)).await
    }

    /// Queues replies for the next calls.
    pub fn script(&self, replies: impl IntoIterator<Item = Reply>) {
        self.state.lock().script.extend(replies);
    }

    /// Sets the reply to every call that finds the script empty.
    pub fn always(&self, reply: Reply) {
        self.answer_with(move |_| reply.clone());
    }

    pub fn answer_with(&self, reply: impl Fn(&Call) -> Reply + Send + 'static) {
        self.state.lock().otherwise = Box::new(reply);
    }

    pub fn calls(&self) -> Vec<Call> {
        self.state.lock().calls.clone()
    }

    #[track_caller]
    pub fn last_call(&self) -> Call {
        self.calls().pop().expect("the provider was called")
    }

    pub async fn has_had_calls(&self, count: usize) {
        eventually(&format!("the provider has had {count} calls"), async || self.calls().len() >= count)
            .await;
    }

    pub async fn has_seen_hang_ups(&self, count: usize) {
        eventually("the provider is hung up on", async || self.state.lock().hang_ups >= count).await;
    }

    async fn listen(tls: Option<TlsAcceptor>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let scheme = if tls.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{}/v1", listener.local_addr().unwrap());
        let otherwise = Box::new(chat::healthy);
        let state = State { script: VecDeque::new(), otherwise, calls: Vec::new(), hang_ups: 0 };
        let state = Arc::new(Mutex::new(state));
        tokio::spawn(accept(listener, tls, state.clone()));
        Self { url, state }
    }
}

async fn accept(listener: TcpListener, tls: Option<TlsAcceptor>, state: Shared) {
    for connection in 0.. {
        let (socket, _) = listener.accept().await.unwrap();
        socket.set_nodelay(true).ok();
        let (tls, state) = (tls.clone(), state.clone());
        tokio::spawn(async move {
            let Some(tls) = tls else { return serve(socket, connection, state).await };
            if let Ok(socket) = tls.accept(socket).await {
                serve(socket, connection, state).await;
            }
        });
    }
}

async fn serve(
    socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    connection: usize,
    state: Shared,
) {
    let service = service_fn(move |request| answer(request, connection, state.clone()));
    auto::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(socket), service).await.ok();
}

async fn answer(
    request: http::Request<Incoming>,
    connection: usize,
    state: Shared,
) -> Result<http::Response<impl Body<Data = Bytes, Error = io::Error>>, Infallible> {
    let (head, body) = request.into_parts();
    let body = body.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
    let call = Call { head, body, at: Instant::now(), connection };
    let reply = {
        let mut state = state.lock();
        let reply = state.script.pop_front().unwrap_or_else(|| (state.otherwise)(&call));
        state.calls.push(call);
        reply
    };
    let mut pending = PendingReply { steps: reply.steps.into(), state };
    if let Some(gate) = reply.held_by {
        pending.steps.push_front(Step::Wait(gate.clone()));
        gate.opened().await;
    }
    let frames = stream::unfold(pending, |mut pending| async { Some((pending.next().await?, pending)) });
    let mut response = http::Response::new(StreamBody::new(frames));
    *response.status_mut() = reply.status;
    *response.headers_mut() = reply.headers;
    Ok(response)
}

/// The rest of a reply. If it is dropped with steps left, the client hung up.
struct PendingReply {
    steps: VecDeque<Step>,
    state: Shared,
}

impl PendingReply {
    async fn next(&mut self) -> Option<io::Result<Frame<Bytes>>> {
        // Yielding makes the server flush, so each step is a write of its own.
        tokio::task::yield_now().await;
        while let Step::Wait(gate) = self.steps.front()? {
            gate.opened().await;
            self.steps.pop_front();
        }
        match self.steps.pop_front()? {
            Step::Send(bytes) => Some(Ok(Frame::data(bytes))),
            _ => Some(Err(io::ErrorKind::ConnectionAborted.into())),
        }
    }
}

impl Drop for PendingReply {
    fn drop(&mut self) {
        self.state.lock().hang_ups += usize::from(!self.steps.is_empty());
    }
}

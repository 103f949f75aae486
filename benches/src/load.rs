//! Sends sessions over kept-alive connections. Any reply other than a complete 200 fails the run.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytes::{Buf, Bytes};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use crate::workload::{Body, Session};
use crate::{peer, provider};

/// With this many, a paced request seldom finds its connection busy.
const PACED_CONNECTIONS: usize = 16;

/// Where chat calls go, and the model that they name.
#[derive(Clone, Copy)]
pub struct Endpoint {
    pub address: SocketAddr,
    pub path: &'static str,
    pub model: &'static str,
}

impl From<SocketAddr> for Endpoint {
    fn from(address: SocketAddr) -> Self {
        Self { address, path: "/v1/chat/completions", model: "gpt-4o" }
    }
}

/// When a connection's next request is due, and how long after it the one that follows.
struct Pace {
    due: Instant,
    interval: Duration,
}

impl Pace {
    /// Waits until the next request is due, and returns the time from which it is measured. A late request is measured
    /// from when it was due, which avoids coordinated omission.
    async fn turn(&mut self) -> Instant {
        let due = self.due;
        self.due += self.interval;
        if Instant::now() > due {
            return due;
        }
        tokio::time::sleep_until(due.into()).await;
        Instant::now()
    }
}

#[derive(Default)]
pub struct LoadStats {
    /// For each request, the time until the first byte of its answer's body.
    pub waits: Vec<Duration>,
    pub request_bytes: usize,
    /// Input tokens before and after compression, where the peer reports them.
    pub tokens_in: u64,
    pub tokens_sent: u64,
}

impl LoadStats {
    pub fn percentile(&self, percent: usize) -> Duration {
        self.waits[self.waits.len() * percent / 100]
    }
}

/// Each connection sends its next request as soon as it has its last answer.
pub async fn send(endpoint: Endpoint, sessions: &[Session], connections: usize) -> Result<LoadStats> {
    distribute(endpoint, sessions, connections, |_| None).await
}

/// Requests leave at even intervals, however long their answers take.
pub async fn send_at_rate(endpoint: Endpoint, sessions: &[Session], per_second: u32) -> Result<LoadStats> {
    let gap = Duration::from_secs(1) / per_second;
    let (start, interval) = (Instant::now(), gap * PACED_CONNECTIONS as u32);
    // The first interval is left for connecting.
    let pace = |number: usize| Some(Pace { due: start + interval + gap * number as u32, interval });
    distribute(endpoint, sessions, PACED_CONNECTIONS, pace).await
}

async fn distribute(
    endpoint: Endpoint,
    sessions: &[Session],
    connections: usize,
    pace: impl Fn(usize) -> Option<Pace>,
) -> Result<LoadStats> {
    let mut clients = JoinSet::new();
    for first in 0..connections.min(sessions.len()) {
        let own = sessions.iter().skip(first).step_by(connections).cloned().collect();
        clients.spawn(client(endpoint, own, pace(first)));
    }
    let mut total = LoadStats::default();
    while let Some(stats) = clients.join_next().await {
        let stats = stats??;
        total.waits.extend(stats.waits);
        total.request_bytes += stats.request_bytes;
        total.tokens_in += stats.tokens_in;
        total.tokens_sent += stats.tokens_sent;
    }
    total.waits.sort();
    Ok(total)
}

/// Opens a stream that never ends, and returns it after its first chunk. Dropping it hangs up.
pub async fn open_stream(address: SocketAddr, body: Bytes) -> Result<Incoming> {
    let (head, mut rest) =
        connect(address).await?.send_request(chat(address.into(), body)?).await?.into_parts();
    let first = rest.frame().await.transpose()?.and_then(|frame| frame.into_data().ok()).unwrap_or_default();
    ensure!(head.status.is_success(), "answered {}: {}", head.status, String::from_utf8_lossy(&first));
    Ok(rest)
}

pub async fn connect<B: Buf + Send + 'static>(address: SocketAddr) -> Result<http1::SendRequest<Full<B>>> {
    let socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    let (sender, connection) = http1::handshake(TokioIo::new(socket)).await?;
    tokio::spawn(connection);
    Ok(sender)
}

fn chat<B: Buf>(endpoint: Endpoint, body: B) -> http::Result<http::Request<Full<B>>> {
    http::Request::post(endpoint.path)
        .header("host", "localhost")
        .header("content-type", "application/json")
        .header("authorization", format!("Bearer {}", peer::KEY))
        .body(Full::new(body))
}

async fn client(endpoint: Endpoint, sessions: Vec<Session>, mut pace: Option<Pace>) -> Result<LoadStats> {
    let mut sender = connect::<Body>(endpoint.address).await?;
    let mut stats = LoadStats::default();
    for body in sessions.iter().flat_map(|session| session.requests(endpoint.model)) {
        stats.request_bytes += body.remaining();
        let request = chat(endpoint, body)?;
        sender.ready().await?;

        let started = match &mut pace {
            Some(pace) => pace.turn().await,
            None => Instant::now(),
        };
        let (head, mut rest) = sender.send_request(request).await?.into_parts();
        let first = rest.frame().await.transpose()?.and_then(|frame| frame.into_data().ok());
        stats.waits.push(started.elapsed());

        let answer = [first.unwrap_or_default(), rest.collect().await?.to_bytes()].concat();
        let whole = head.status.is_success() && provider::is_whole(&answer);
        ensure!(whole, "answered {}: {}", head.status, String::from_utf8_lossy(&answer));
        let number = |name| head.headers.get(name).and_then(|value| value.to_str().ok()?.parse().ok());
        stats.tokens_in += number("x-orkas-tokens-in").unwrap_or(0);
        stats.tokens_sent += number("x-orkas-tokens-sent").unwrap_or(0);
    }
    Ok(stats)
}

//! Pooled connections to providers: HTTP/1.1 or HTTP/2, TLS with the system's roots, `HTTPS_PROXY`.

use std::cell::RefCell;
use std::error::Error;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http::uri::Scheme;
use http::{Request, Uri};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::legacy::{Client, ResponseFuture};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustls::ClientConfig;
use thread_local::ThreadLocal;
use tokio::net::TcpStream;
use tower_service::Service;

use super::Outgoing;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const KEEP_ALIVE: Duration = Duration::from_secs(30);
/// A pool keeps one HTTP/2 connection a host, on which servers commonly allow 100 streams.
const CALLS_PER_POOL: usize = 96;
/// How much a provider may send of a reply that the gateway is not reading, as when its client is slow.
const MAX_READ_AHEAD_BYTES: usize = 256 << 10;

/// Hyper keeps room for 32 requests on every connection. With the body boxed, that fits in 8 KiB.
type ConnectionPool = Client<HttpsConnector<Dialer>, Box<Outgoing>>;
type BoxError = Box<dyn Error + Send + Sync>;

/// A call's place in a pool, to be kept until its answer has been read.
pub struct PoolSlot {
    _pool: Arc<ConnectionPool>,
}

/// Each thread has pools of its own, so a call never waits for another thread.
pub struct Clients {
    connector: HttpsConnector<Dialer>,
    pools: ThreadLocal<RefCell<Vec<Arc<ConnectionPool>>>>,
}

impl Clients {
    pub fn from_environment() -> Self {
        let mut roots = rustls::RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        if roots.is_empty() {
            tracing::warn!(
                "the system has no root certificates, so https providers will fail; set SSL_CERT_FILE"
            );
        }
        let tls = ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .expect("the default provider supports the default versions")
            .with_root_certificates(roots)
            .with_no_client_auth();

        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(KEEP_ALIVE));
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        let dialer = Dialer { tcp, proxies: Arc::new(Matcher::from_env()) };
        let builder = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
        Self { connector: builder.enable_all_versions().wrap_connector(dialer), pools: ThreadLocal::new() }
    }

    pub fn send(&self, request: Request<impl Into<Outgoing>>) -> (ResponseFuture, PoolSlot) {
        let mut pools = self.pools.get_or_default().borrow_mut();
        let pool = pools.iter().find(|pool| Arc::strong_count(pool) <= CALLS_PER_POOL).cloned();
        let pool = pool.unwrap_or_else(|| pools.push_mut(Arc::new(self.new_pool())).clone());
        (pool.request(request.map(|body| Box::new(body.into()))), PoolSlot { _pool: pool })
    }

    fn new_pool(&self) -> ConnectionPool {
        Client::builder(TokioExecutor::new())
            .timer(TokioTimer::new())
            .pool_timer(TokioTimer::new())
            .http1_max_buf_size(MAX_READ_AHEAD_BYTES)
            .http2_initial_stream_window_size(MAX_READ_AHEAD_BYTES as u32)
            // With a smaller window, replies that are not read would stall the others on their connection.
            .http2_initial_connection_window_size((MAX_READ_AHEAD_BYTES * (CALLS_PER_POOL + 1)) as u32)
            .http2_keep_alive_interval(KEEP_ALIVE)
            .build(self.connector.clone())
    }
}

/// Opens TCP to a provider; through the environment's proxy if it is an https one.
#[derive(Clone)]
struct Dialer {
    tcp: HttpConnector,
    proxies: Arc<Matcher>,
}

impl Service<Uri> for Dialer {
    type Response = TokioIo<TcpStream>;
    type Error = BoxError;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, BoxError>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, provider: Uri) -> Self::Future {
        let mut tcp = self.tcp.clone();
        let proxy = self.proxies.intercept(&provider).filter(|_| provider.scheme() == Some(&Scheme::HTTPS));
        Box::pin(async move {
            let Some(proxy) = proxy else { return Ok(tcp.call(provider).await?) };
            if proxy.uri().scheme() != Some(&Scheme::HTTP) {
                return Err("HTTPS_PROXY must be an http:// URL".into());
            }
            let mut tunnel = Tunnel::new(proxy.uri().clone(), tcp);
            if let Some(credentials) = proxy.basic_auth() {
                tunnel = tunnel.with_auth(credentials.clone());
            }
            Ok(tokio::time::timeout(CONNECT_TIMEOUT, tunnel.call(provider)).await??)
        })
    }
}

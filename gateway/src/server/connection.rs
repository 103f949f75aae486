//! Hands each accepted connection to hyper.

use std::convert::Infallible;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use http::{HeaderValue, Request, Response, Version, header};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use pingora_core::apps::ServerApp;
use pingora_core::protocols::{Stream, l4};
use pingora_core::server::ShutdownWatch;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::admin;
use super::capacity::Capacity;
use super::lifecycle::Lifecycle;
use super::small_reads::SmallReads;
use crate::api;
use crate::gateway::Gateway;
use crate::overload::{self, Activity, Shed, TrackedBody, Upload};
use crate::pipeline::reply::ReplyBody;
use crate::workers::{MovableBody, MovableFuture};

/// Limits a request's head, a connection's read buffer, and what is queued for a slow reader.
const MAX_BUFFER_BYTES: usize = 128 << 10;
/// How long a connection that opens during shutdown may take to send the request that will be refused.
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(5);

fn http() -> Builder<TokioExecutor> {
    let mut builder = Builder::new(TokioExecutor::new());
    // `Activity` does the timeouts. It sees a reply stall only if hyper queues the chunks and does not copy them.
    builder.http1().header_read_timeout(None).writev(true).max_buf_size(MAX_BUFFER_BYTES);
    builder.http2().max_send_buf_size(MAX_BUFFER_BYTES);
    builder
}

/// Unwraps the trait object, whose lifetime the compiler cannot prove `Send` inside hyper's future.
fn socket(stream: Stream) -> Option<Box<l4::stream::Stream>> {
    stream.into_any().downcast().ok()
}

pub struct ClientApp {
    pub gateway: Arc<Gateway>,
    pub lifecycle: Arc<Lifecycle>,
    pub capacity: Arc<Capacity>,
    pub tls: Option<TlsAcceptor>,
}

#[async_trait]
impl ServerApp for ClientApp {
    async fn process_new(self: &Arc<Self>, stream: Stream, _: &ShutdownWatch) -> Option<Stream> {
        let permit = self.capacity.try_acquire()?;
        let (socket, closing) = (socket(stream)?, self.lifecycle.closing());
        let service = ClientService {
            app: self.clone(),
            activity: permit.activity.clone(),
            is_refused: closing.is_cancelled(),
        };
        if service.is_refused {
            let _ = Box::pin(timeout(REFUSAL_TIMEOUT, self.open(socket, service, &CancellationToken::new())))
                .await;
        } else {
            let _open = self.lifecycle.track_connection();
            self.open(socket, service, &closing).await;
        }
        None
    }
}

impl ClientApp {
    /// This future lives as long as the connection, so the state that only TLS needs is boxed.
    async fn open(
        &self,
        socket: Box<l4::stream::Stream>,
        service: ClientService,
        closing: &CancellationToken,
    ) {
        match &self.tls {
            None => self.serve(socket, service, closing).await,
            Some(tls) => Box::pin(self.serve_tls(tls, socket, service, closing)).await,
        }
    }

    async fn serve_tls(
        &self,
        tls: &TlsAcceptor,
        socket: Box<l4::stream::Stream>,
        service: ClientService,
        closing: &CancellationToken,
    ) {
        let socket = SmallReads::new(socket, service.activity.clone());
        let socket = tokio::select! {
            socket = Box::pin(timeout(self.client_timeout(), tls.accept(socket))) => match socket {
                Ok(Ok(socket)) => Box::new(socket),
                Ok(Err(error)) => return tracing::debug!(cause = %error, "a TLS handshake failed"),
                Err(_) => return,
            },
            () = closing.cancelled() => return,
            () = service.activity.evicted() => return,
        };
        self.serve(socket, service, closing).await;
    }

    async fn serve<S>(&self, socket: S, service: ClientService, closing: &CancellationToken)
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let (http, activity) = (http(), service.activity.clone());
        let socket = TokioIo::new(SmallReads::new(socket, activity.clone()));
        let mut connection = pin!(http.serve_connection(socket, service));
        let mut stalled = pin!(activity.stalled(self.client_timeout(), || self.capacity.is_exceeded()));
        // A connection error means that the client went away, which the request's log line already says.
        tokio::select! {
            biased;
            _ = connection.as_mut() => return,
            () = stalled.as_mut() => return,
            // A request that has arrived in the meantime is still answered.
            () = activity.evicted() => if activity.idle_since().is_some() { return },
            () = closing.cancelled() => {}
        }
        connection.as_mut().graceful_shutdown();
        tokio::select! {
            _ = connection => {}
            () = stalled => {}
            () = self.lifecycle.aborted() => {}
        }
    }

    fn client_timeout(&self) -> Duration {
        self.gateway.config.load().server.client_timeout
    }
}

struct ClientService {
    app: Arc<ClientApp>,
    activity: Arc<Activity>,
    /// Whether the connection came while the gateway was stopping, so that every request on it is refused.
    is_refused: bool,
}

impl Service<Request<Incoming>> for ClientService {
    type Response = Response<TrackedBody<MovableBody<ReplyBody>>>;
    type Error = io::Error;
    /// Boxed, so that an idle connection does not hold the memory of a request's future.
    type Future = MovableFuture<Self::Response>;

    fn call(&self, request: Request<Incoming>) -> Self::Future {
        let ClientApp { gateway, lifecycle, capacity, .. } = &*self.app;
        let is_last =
            (capacity.is_exceeded() || !lifecycle.is_ready()) && request.version() < Version::HTTP_2;
        // The one snapshot that this request uses, whatever is reloaded meanwhile.
        let config = gateway.config.load_full();
        let request = request.map(|body| Upload::new(body, &config.server));
        let (gateway, guard, is_refused) = (gateway.clone(), self.activity.begin_request(), self.is_refused);
        MovableFuture(Box::pin(async move {
            let (mut reply, guard) = if is_refused {
                (api::shed(gateway, config, request, Shed::Stopping).await, guard)
            } else {
                overload::serve(guard, || api::handle(gateway, config, request)).await
            };
            if is_last {
                reply.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
            }
            Ok(reply.map(|body| guard.track(MovableBody::new(body))))
        }))
    }
}

pub struct AdminApp {
    pub auth: admin::AdminAuth,
    pub gateway: Arc<Gateway>,
    pub lifecycle: Arc<Lifecycle>,
}

#[async_trait]
impl ServerApp for AdminApp {
    async fn process_new(self: &Arc<Self>, stream: Stream, _: &ShutdownWatch) -> Option<Stream> {
        let (http, activity) = (http(), Activity::new());
        let (app, calls) = (self.clone(), activity.clone());
        let service = service_fn(move |request| {
            let (app, call) = (app.clone(), calls.begin_request());
            async move {
                let reply = admin::handle(&app, request).await;
                Ok::<_, Infallible>(reply.map(|body| call.track(Full::new(body))))
            }
        });
        let client_timeout = self.gateway.config.load().server.client_timeout;
        let connection = http.serve_connection(TokioIo::new(socket(stream)?), service);
        tokio::select! {
            _ = connection => {}
            () = activity.stalled(client_timeout, || false) => {}
        }
        None
    }
}

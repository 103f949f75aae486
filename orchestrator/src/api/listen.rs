//! Accepts connections. `axum::serve` would let one that never sends a request stay open for ever.

use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// This also closes idle connections, so it is longer than the one-minute idle timeout of load balancers.
const HEADER_READ_TIMEOUT: Duration = Duration::from_secs(75);

/// Returns after `stopping`, once the open requests are answered.
pub async fn listen(mut listener: TcpListener, routes: Router, stopping: CancellationToken) {
    let connections = TaskTracker::new();
    while let Some((socket, _)) = stopping.run_until_cancelled(Listener::accept(&mut listener)).await {
        socket.set_nodelay(true).ok();
        connections.spawn(serve_connection(socket, routes.clone(), stopping.clone()));
    }
    drop(listener);
    connections.close();
    connections.wait().await;
}

async fn serve_connection(
    socket: impl AsyncRead + AsyncWrite + Unpin,
    routes: Router,
    stopping: CancellationToken,
) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEADER_READ_TIMEOUT);
    let connection = http.serve_connection(TokioIo::new(socket), TowerToHyperService::new(routes));
    let mut connection = std::pin::pin!(connection);
    if stopping.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        connection.await.ok();
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::time::{sleep, timeout};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_silent_client_is_hung_up_on_and_a_slow_answer_is_not() {
        let routes = Router::new().fallback(async || sleep(HEADER_READ_TIMEOUT * 2).await);
        for (sent, answer) in [("", ""), ("GET / HTT", ""), ("GET / HTTP/1.1\r\n\r\n", "HTTP/1.1 200 OK")] {
            let (mut client, socket) = tokio::io::duplex(1000);
            tokio::spawn(serve_connection(socket, routes.clone(), CancellationToken::new()));
            client.write_all(sent.as_bytes()).await.unwrap();
            let mut heard = String::new();
            timeout(HEADER_READ_TIMEOUT * 10, client.read_to_string(&mut heard)).await.unwrap().unwrap();
            assert_eq!(heard.lines().next().unwrap_or_default(), answer);
        }
    }
}

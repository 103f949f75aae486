//! One key cannot take the service from another.

use bytes::Bytes;
use http_body_util::Empty;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::harness::chat::{self, ask, completion, hello, streamed, usage, words};
use crate::harness::{Authority, Gate, Gateway, Provider, Reply, Setup, Value, eventually, in_time};

const KEYS: &str = "keys: [{name: ann, key: sk-ann}, {name: bob, key: sk-bob}]";
const ONE_MEGABYTE: &str = "server: {max_body_bytes: 250000, max_buffered_bytes: 1000000}";

fn of_size(bytes: usize) -> Value {
    ask(&"word ".repeat(bytes / 5 - 100))
}

/// Sends a call of ann's that declares `length` bytes, and reads nothing.
async fn send_raw(gateway: &Gateway, length: usize, body: &str) -> TcpStream {
    let mut socket = gateway.connect().await;
    let head = format!("host: localhost\r\nauthorization: Bearer sk-ann\r\ncontent-length: {length}");
    let request = format!("POST /v1/chat/completions HTTP/1.1\r\n{head}\r\n\r\n{body}");
    socket.write_all(request.as_bytes()).await.unwrap();
    socket
}

fn is_open(socket: &TcpStream) -> bool {
    socket.try_read(&mut [0]).is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock)
}

#[tokio::test]
async fn a_lone_key_or_guest_may_fill_the_memory_and_another_is_still_served() {
    for keys in [KEYS, ""] {
        let provider = Provider::start().await;
        let gateway = Setup::to(&[&provider]).with(keys).with(ONE_MEGABYTE).start().await;
        let mut uploads = Vec::new();
        for _ in 0..4 {
            uploads.push(send_raw(&gateway, 250_000, &" ".repeat(249_999)).await);
        }
        gateway.shows("orkas_buffered_bytes 999996").await;

        gateway.chat(of_size(20_000)).key("sk-ann").await.refused(503, "overloaded");
        gateway.chat(of_size(250_000)).key("sk-bob").await.ok();
    }
}

#[tokio::test]
async fn replies_that_are_not_read_count_against_their_key_and_further_ones_wait() {
    let (provider, gate) = (Provider::start().await, Gate::default());
    // It is far more than a socket's buffers take.
    let huge = completion(&"x".repeat(24 << 20), usage(1, 1)).to_string();
    provider.script([(); 2].map(|()| Reply::json(200, &huge).after(&gate)));
    let gateway = Setup::to(&[&provider]).with(KEYS).with(ONE_MEGABYTE).start().await;
    let body = hello().to_string();
    let mut unread =
        [send_raw(&gateway, body.len(), &body).await, send_raw(&gateway, body.len(), &body).await];
    provider.has_had_calls(2).await;
    gate.open();
    gateway.usage("", 1).await;

    gateway.chat(hello()).key("sk-ann").await.refused(503, "overloaded");
    provider.script([Reply::json(200, completion(&"x".repeat(50_000), usage(1, 1)))]);
    gateway.chat(of_size(100_000)).key("sk-bob").await.ok();
    gateway.shows(&format!("orkas_buffered_bytes {}", huge.len())).await;

    let [first, second] =
        unread.each_mut().map(async |socket| socket.read_exact(&mut vec![0; huge.len()]).await);
    in_time("both replies", async { tokio::try_join!(first, second) }).await.unwrap();
    gateway.shows("orkas_buffered_bytes 0").await;
}

#[tokio::test]
async fn a_key_that_fills_the_limit_on_requests_leaves_room_for_another() {
    let provider = Provider::start().await;
    provider.script([(); 2].map(|()| Reply::stream().event(words("one")).stall()));
    let gateway = Setup::to(&[&provider]).with(KEYS).with("server: {max_connections: 4}").start().await;
    let stream = || gateway.chat(streamed(hello())).key("sk-ann").open();
    let _held =
        (stream().await, stream().await, send_raw(&gateway, 9, "{").await, send_raw(&gateway, 9, "{").await);
    gateway.shows("orkas_requests_in_flight 4").await;

    gateway.chat(of_size(8 << 20)).key("sk-ann").await.refused(503, "overloaded");
    gateway.chat(hello()).key("sk-bob").await.ok();
}

#[tokio::test]
async fn the_idlest_connection_makes_room_and_one_that_serves_a_reply_does_not() {
    rlimit::increase_nofile_limit(4096).unwrap();
    let half_sent = ["", "POST /v1/chat/completions HTTP/1.1\r\nhost", "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"];
    let (provider, rest) = (Provider::start().await, Gate::default());
    let stream = Reply::stream().event(words("one")).wait(&rest).event(chat::finish("stop"));
    provider.script([stream, Reply::json(200, completion(&"x".repeat(24 << 20), usage(1, 1)))]);
    let setup = Setup::to(&[&provider]).with(KEYS).with("server: {max_connections: 4, client_timeout: 1h}");
    let gateway = setup.start().await;
    let busy = gateway.chat(streamed(hello())).key("sk-bob").open().await;
    let body = hello().to_string();
    let mut reading = send_raw(&gateway, body.len(), &body).await;
    reading.read_exact(&mut [0]).await.unwrap();
    let mut idle = Vec::new();
    for start in half_sent.iter().cycle().take(300) {
        idle.push(gateway.connect().await);
        idle.last_mut().unwrap().write_all(start.as_bytes()).await.unwrap();
    }

    gateway.chat(hello()).key("sk-bob").await.ok();

    for socket in &mut idle[..3] {
        // An HTTP/2 connection gets the server's settings first.
        let _ = in_time("the connection to close", socket.read_to_end(&mut Vec::new())).await;
    }
    in_time("the rest of the reply", reading.read_exact(&mut vec![0; 24 << 20])).await.unwrap();
    rest.open();
    assert_eq!(busy.finish().await.said(), "one");
}

#[tokio::test]
async fn an_unfinished_tls_handshake_makes_room_too() {
    let (provider, files) = (Provider::start().await, Authority::generate().server_files());
    let [certificate, key] = ["certificate.pem", "key.pem"].map(|name| files.path().join(name));
    let tls = format!("tls: {{certificate: {certificate:?}, key: {key:?}}}");
    let server = format!("server: {{max_connections: 1, client_timeout: 1h, {tls}}}");
    let gateway = Setup::to(&[&provider]).with(&server).start().await;
    let mut handshake = gateway.connect().await;
    handshake.write_all(&[0x16, 3, 1]).await.unwrap();

    eventually("a new connection has replaced it", async || {
        drop(gateway.connect().await);
        !is_open(&handshake)
    })
    .await;
}

#[tokio::test]
async fn only_some_connections_at_a_time_may_hold_a_large_unfinished_head() {
    rlimit::increase_nofile_limit(4096).unwrap();
    let provider = Provider::start().await;
    let gateway = Setup::to(&[&provider]).with("server: {client_timeout: 1h}").start().await;
    gateway.chat(hello()).header("x-note", "x".repeat(40_000)).await.ok();
    let (head, mut sockets) = (format!("GET / HTTP/1.1\r\nx: {}", "x".repeat(20_000)), Vec::new());
    for _ in 0..300 {
        sockets.push(gateway.connect().await);
        sockets.last_mut().unwrap().write_all(head.as_bytes()).await.unwrap();
    }

    eventually("the others are closed", async || {
        sockets.iter().filter(|socket| is_open(socket)).count() == 256
    })
    .await;
    gateway.chat(of_size(100_000)).await.ok();
}

#[tokio::test]
async fn a_connection_with_no_key_cannot_pile_up_unread_refusals() {
    rlimit::increase_nofile_limit(4096).unwrap();
    let provider = Provider::start().await;
    let gateway = Setup::to(&[&provider]).with(KEYS).with("server: {client_timeout: 1h}").start().await;
    let mut crowd = Vec::new();
    for _ in 0..260 {
        crowd.push(gateway.connect().await);
    }
    gateway.shows("orkas_connections_open 260").await;
    let (mut client, socket) = (http2::Builder::new(TokioExecutor::new()), gateway.connect().await);
    let handshake = client.initial_stream_window_size(0).handshake::<_, Empty<Bytes>>(TokioIo::new(socket));
    let (mut sender, connection) = handshake.await.unwrap();

    let request = || http::Request::get(gateway.url() + "/models").body(Empty::new()).unwrap();
    let _unread: Vec<_> = (0..20).map(|_| sender.send_request(request())).collect();

    let _ = in_time("the connection to close", connection).await;
    gateway.shows("orkas_connections_open 260").await;
}

#[tokio::test]
async fn a_body_with_too_many_objects_is_refused_and_braces_in_text_do_not_count() {
    let provider = Provider::start().await;
    let gateway = Setup::to(&[&provider]).start().await;
    let body =
        |parts: String| format!(r#"{{"model":"m","messages":[{{"role":"user","content":[{parts}]}}]}}"#);

    let error = gateway.chat(body(["{ }"; 350_000].join(","))).await.refused(400, "invalid_request");
    assert!(error.text().contains("350002 JSON objects"), "{}", error.text());
    gateway.chat(body(format!(r#"{{"type":"text","text":"\"{}"}}"#, "{ }".repeat(400_000)))).await.ok();
}

#[tokio::test]
async fn a_large_event_arrives_whole_plain_or_gzipped_and_frees_its_memory() {
    let (provider, text) = (Provider::start().await, "word ".repeat(600_000));
    let events =
        [words("one "), words(&text), chat::finish("stop")].map(|event| format!("data: {event}\n\n"));
    let mut zipped = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut zipped, events.concat().as_bytes()).unwrap();
    let zipped = Reply::stream().header("content-encoding", "gzip").send(zipped.finish().unwrap());
    provider.script([events.into_iter().fold(Reply::stream(), Reply::send), zipped]);
    let gateway = Setup::to(&[&provider]).with(ONE_MEGABYTE).start().await;

    for _ in 0..2 {
        assert!(gateway.chat(streamed(hello())).await.ok().said() == format!("one {text}"));
        gateway.shows("orkas_buffered_bytes 0").await;
    }
}

#[tokio::test]
async fn made_up_model_names_leave_labels_for_real_targets_and_other_keys() {
    for status in [200, 404] {
        let provider = Provider::start().await;
        let gateway = Setup::to(&[&provider]).with(KEYS).start().await;
        let call = |key, model: &str| gateway.chat(chat::with(hello(), "model", model)).key(key);
        provider.script((0..260).map(|_| Reply::json(status, completion("Hi", usage(1, 1)))));
        for number in 0..260 {
            call("sk-ann", &format!("made-up-{number}")).await;
        }

        let key = if status == 200 { "sk-bob" } else { "sk-ann" };
        call(key, "real").await.ok();

        gateway.shows(r#"orkas_upstream_attempts_total{outcome="answered",target="p1/real"} 1"#).await;
    }
}

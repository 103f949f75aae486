//! Past its bounds the gateway sheds calls, cuts off slow clients, and stays healthy.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::harness::chat::{ask, completion, finish, hello, streamed, usage, words};
use crate::harness::{Gate, Gateway, Provider, Reply, Setup, Value, in_time, json};

const LITTLE_MEMORY: &str = "server: {max_body_bytes: 150000, max_buffered_bytes: 150000}";
const SHORT_TIMEOUT: &str = "server: {client_timeout: 2s}";

fn large() -> Value {
    ask(&"word ".repeat(20_000))
}

async fn begin(gateway: &Gateway, path: &str, length: usize, start: &str) -> TcpStream {
    let mut socket = gateway.connect().await;
    let head = format!("POST /v1{path} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {length}\r\n\r\n");
    socket.write_all((head + start).as_bytes()).await.unwrap();
    socket
}

async fn until_closed(mut socket: TcpStream) -> String {
    let mut answer = String::new();
    in_time("the connection to close", socket.read_to_string(&mut answer)).await.unwrap();
    answer
}

#[tokio::test]
async fn a_large_body_is_shed_while_others_fill_the_memory() {
    let (provider, gate) = (Provider::start().await, Gate::default());
    provider.script([Reply::json(200, completion("Done", usage(1, 1))).after(&gate)]);
    let gateway = Setup::to(&[&provider]).with(LITTLE_MEMORY).start().await;
    let first = gateway.chat(large()).spawn();
    provider.has_had_calls(1).await;

    assert!(gateway.chat(large()).await.refused(503, "overloaded").number("retry-after") > 0);
    assert_eq!(gateway.post("/messages", large()).await.json()["error"]["type"], "overloaded_error");
    gateway.shows(r#"orkas_requests_shed_total{cause="memory"} 2"#).await;
    gateway.chat(hello()).await.ok();

    gate.open();
    first.await.unwrap().ok();
    gateway.shows("orkas_buffered_bytes 0").await;
    gateway.chat(large()).await.ok();
}

#[tokio::test]
async fn neither_an_open_stream_nor_a_declared_length_holds_memory() {
    let provider = Provider::start().await;
    provider.script([Reply::stream().event(words("one")).stall()]);
    let gateway = Setup::to(&[&provider]).with(LITTLE_MEMORY).start().await;

    let _stream = gateway.chat(streamed(large())).open().await;
    let _unfinished = begin(&gateway, "/chat/completions", 150_000, "{").await;

    gateway.shows("orkas_requests_in_flight 2").await;
    gateway.shows("orkas_buffered_bytes 0").await;
    gateway.chat(large()).await.ok();
}

#[tokio::test]
async fn health_answers_while_every_connection_is_taken() {
    let (provider, rest) = (Provider::start().await, Gate::default());
    provider.always(Reply::stream().event(words("one")).wait(&rest).event(finish("stop")));
    let gateway = Setup::to(&[&provider]).with("server: {max_connections: 3}").start().await;
    gateway.shows("orkas_connections_open 0").await;
    let mut streams = Vec::new();
    for _ in 0..3 {
        streams.push(gateway.chat(streamed(hello())).open().await);
    }

    assert!(gateway.chat(large()).await.refused(503, "overloaded").number("retry-after") > 0);
    gateway.shows(r#"orkas_requests_shed_total{cause="connections"} 1"#).await;
    gateway.admin("/healthz").await.ok();
    gateway.admin("/readyz").await.ok();

    rest.open();
    for stream in streams {
        stream.finish().await.ok();
    }
    gateway.shows("orkas_connections_open 0").await;
    gateway.chat(streamed(hello())).await.ok();
}

#[tokio::test]
async fn a_large_body_arrives_whole_among_many_connections() {
    let provider = Provider::start().await;
    let gateway = Setup::to(&[&provider]).start().await;
    rlimit::increase_nofile_limit(4096).unwrap();
    let mut crowd = Vec::new();
    for _ in 0..260 {
        crowd.push(gateway.connect().await);
    }
    gateway.shows("orkas_connections_open 260").await;

    gateway.chat(large()).await.ok();

    assert_eq!(provider.last_call().json(), large());
}

#[tokio::test]
async fn a_client_that_stops_sending_is_cut_off() {
    let provider = Provider::start().await;
    let gateway = Setup::yaml(SHORT_TIMEOUT).flag("--upstream", &provider.url).start().await;
    let mut half_a_head = gateway.connect().await;
    half_a_head.write_all(b"POST /v1/chat/completions HTTP/1.1\r\nhost").await.unwrap();
    let held = begin(&gateway, "/chat/completions", 100, "{").await;
    let passed_through = begin(&gateway, "/files", 100, "{").await;

    assert_eq!(until_closed(half_a_head).await, "");
    for socket in [held, passed_through] {
        let answer = until_closed(socket).await;
        assert!(answer.starts_with("HTTP/1.1 408") && answer.contains("request_timeout"), "{answer}");
    }
    gateway.shows(r#"orkas_slow_clients_total{stage="sending"} 2"#).await;
}

#[tokio::test]
async fn a_client_that_stops_reading_is_cut_off_but_one_that_waits_is_not() {
    let (provider, rest) = (Provider::start().await, Gate::default());
    let filler =
        bytes::Bytes::from(format!("data: {}\n\n", json!({"choices": [], "filler": "x".repeat(1 << 16)})));
    let start = Reply::stream().event(words("one"));
    let flood = std::iter::repeat_n(filler, 10_000).fold(start.clone(), Reply::send);
    provider.script([start.wait(&rest).event(finish("stop")), flood]);
    let gateway = Setup::to(&[&provider]).with(SHORT_TIMEOUT).start().await;
    let waiting = gateway.chat(streamed(hello())).open().await;

    let body = streamed(hello()).to_string();
    let _not_reading = begin(&gateway, "/chat/completions", body.len(), &body).await;

    provider.has_seen_hang_ups(1).await;
    gateway.shows(r#"orkas_slow_clients_total{stage="reading"} 1"#).await;
    rest.open();
    assert_eq!(waiting.finish().await.said(), "one");
}

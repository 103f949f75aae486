//! The rest of the API passes through under the same keys and limits.

use tokio::process::Command;

use crate::harness::*;

const TWO_KEYS: &str = "keys: [{ name: a, key: a }, { name: b, key: b }]";

async fn answering(body: Value) -> Provider {
    let provider = Provider::start().await;
    provider.always(Reply::json(200, body));
    provider
}

fn form(model: &str) -> String {
    let part =
        |name, value| format!("--x\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n{value}\r\n");
    [part("file", "RIFF"), part("model", model), "--x--\r\n".to_owned()].concat()
}

#[tokio::test]
async fn a_call_is_routed_by_the_model_in_its_json_or_form() {
    let (down, up) = (Provider::start().await, answering(json!({"text": "hi"})).await);
    down.always(Reply::error(503, "overloaded"));
    let config = json!({
        "providers": {"down": {"base_url": down.url}, "up": {"base_url": up.url, "api_key": "hush"}},
        "routes": [{"model": "ears", "targets": ["down", "up/whisper-1"]}, {"model": "*", "targets": ["up"]}],
        "keys": [{"name": "a", "key": "a", "models": ["ears"]}],
    });
    let gateway = Setup::yaml(config.to_string()).start().await;
    let transcribe = |model| {
        let call = gateway.post("/audio/transcriptions", form(model)).key("a");
        call.header("content-type", "multipart/form-data; boundary=x")
    };

    assert_eq!(transcribe("ears").await.ok().header("x-orkas-target"), Some("up/whisper-1"));
    assert_eq!(up.last_call().body, form("whisper-1"));
    assert_eq!(up.last_call().header("authorization"), Some("Bearer hush"));
    gateway.post("/audio/speech", json!({"model": "ears"})).key("a").await.ok();
    assert_eq!(up.last_call().json()["model"], "whisper-1");

    transcribe("dear").await.refused(403, "model_not_allowed");
    for path in ["/images/generations", "/batches"] {
        gateway.post(path, "{}").key("a").await.refused(403, "model_not_allowed");
    }
    gateway
        .post("/audio/speech", r#"{"model":"ears","Model":"dear"}"#)
        .key("a")
        .await
        .refused(400, "invalid_request");
    gateway.post("/moderations", "{}").await.refused(401, "invalid_api_key");
    gateway.get("/organization/users").key("a").await.refused(404, "unknown_url");
    assert_eq!(up.calls().len(), 2);
}

#[tokio::test]
async fn a_key_under_a_budget_needs_permission_and_rate_limits_apply() {
    let provider = answering(json!({})).await;
    let keys = "teams: [{ name: t, budget: { usd: 5 } }]
keys:
  - { name: own, key: own, budget: { tokens: 1000 } }
  - { name: member, key: member, team: t }
  - { name: allowed, key: allowed, team: t, unmetered: true, limits: { requests_per_minute: 1 } }";
    let gateway = Setup::to(&[&provider]).with(keys).start().await;
    let moderate = |key| gateway.post("/moderations", json!({"input": "hi"})).key(key);

    moderate("own").await.refused(403, "unmetered_not_allowed");
    moderate("member").await.refused(403, "unmetered_not_allowed");
    moderate("allowed").await.ok();
    moderate("allowed").await.refused(429, "rate_limit_exceeded");

    let made = gateway.run("keys create issued --budget 5usd --unmetered").await;
    let secret = made.stdout.split_whitespace().max_by_key(|word| word.len()).unwrap();
    moderate(secret).await.ok();
}

#[tokio::test]
async fn files_stream_both_ways_and_a_broken_download_is_not_passed_off_as_whole() {
    let (provider, rest) = (answering(json!({"id": "file-1"})).await, Gate::default());
    let gateway =
        Setup::to(&[&provider]).with("server: { max_body_bytes: 1000 }").with(TWO_KEYS).start().await;

    let large = form(&"x".repeat(2 << 20));
    gateway
        .post("/files", &large)
        .header("content-type", "multipart/form-data; boundary=x")
        .key("a")
        .await
        .ok();
    assert_eq!(provider.last_call().header("content-length").unwrap(), large.len().to_string());
    assert!(provider.last_call().body == large);

    let start = Reply::new(200, "application/octet-stream").send("start ");
    provider.script([start.clone().wait(&rest).send("end"), start.die()]);
    let mut download = gateway.get("/files/file-1/content").key("a").open().await;
    download.read_until("start").await;
    rest.open();
    assert_eq!(download.finish().await.text(), "start end");
    assert!(gateway.get("/files/file-1/content").key("a").breaks_off().await);
}

#[tokio::test]
async fn keys_that_share_an_account_do_not_see_each_others_objects() {
    let provider = Provider::start().await;
    provider.answer_with(|call| {
        let page = |id: &str, more: bool| json!({"data": [{"id": id}], "last_id": id, "has_more": more});
        let body = match (call.head.method.as_str(), call.head.uri.to_string().as_str()) {
            ("POST", "/v1/files") => json!({"id": "file-a"}),
            ("POST", "/v1/batches") => json!({"id": "batch-a"}),
            (_, "/v1/batches/batch-a") => json!({"id": "batch-a", "output_file_id": "file-out"}),
            (_, "/v1/files?limit=1") => page("file-older", true),
            (_, "/v1/files?limit=1&after=file-older") => page("file-a", false),
            _ => json!({}),
        };
        Reply::json(200, body)
    });
    let gateway = Setup::to(&[&provider]).with(TWO_KEYS).start().await;
    let batch = |key| gateway.post("/batches", json!({"input_file_id": "file-a"})).key(key);

    let upload = gateway.post("/files", form("m")).header("content-type", "multipart/form-data; boundary=x");
    upload.key("a").await.ok();
    batch("a").await.ok();
    gateway.get("/batches/batch-a").key("a").await.ok();

    batch("b").await.refused(404, "not_found");
    for path in ["/files/file-a", "/files/FILE-A", "/files/file-out/content", "/batches/batch-a"] {
        gateway.get(path).key("a").await.ok();
        gateway.get(path).key("b").await.refused(404, "not_found");
    }
    gateway.get("/files/file-a").sending("DELETE", "").key("b").await.refused(404, "not_found");
    assert_eq!(gateway.get("/files?limit=1").key("a").await.ok().json()["data"], json!([{"id": "file-a"}]));
    let nothing = json!({"data": [], "last_id": null, "has_more": false});
    assert_eq!(gateway.get("/files?limit=1").key("b").await.ok().json(), nothing);
}

#[tokio::test]
async fn only_its_owner_can_reach_a_stored_chat_completion() {
    let provider = Provider::start().await;
    provider.answer_with(|call| match (call.head.method.as_str(), call.head.uri.path()) {
        ("POST", _) => chat::healthy(call),
        (_, "/v1/chat/completions") => Reply::json(200, json!({"data": [{"id": "c1"}, {"id": "older"}]})),
        _ => Reply::json(200, json!({"id": "c1"})),
    });
    let stored = chat::with(chat::hello(), "store", true);
    for request in [stored.clone(), chat::streamed(stored)] {
        let gateway = Setup::to(&[&provider]).with(TWO_KEYS).start().await;
        gateway.chat(request).key("a").await.ok();
        gateway.chat(chat::hello()).key("b").await.ok();

        for path in ["/chat/completions/c1", "/chat/completions/c1/messages"] {
            gateway.get(path).key("a").await.ok();
            gateway.get(path).key("b").await.refused(404, "not_found");
        }
        gateway.get("/chat/completions/c1").sending("DELETE", "").key("b").await.refused(404, "not_found");
        gateway.get("/chat/completions/older").key("a").await.refused(404, "not_found");
        for (key, own) in [("a", json!([{"id": "c1"}])), ("b", json!([]))] {
            assert_eq!(gateway.get("/chat/completions").key(key).await.ok().json()["data"], own);
        }
    }
}

#[tokio::test]
async fn a_stored_chat_completions_id_counts_only_at_the_provider_that_made_it() {
    let usual = answering(json!({"data": [{"id": "c1"}]})).await;
    let other = answering(chat::completion("Hi", chat::usage(1, 1))).await;
    let entry = |provider: &Provider| json!({"base_url": provider.url, "api_key": "hush"});
    let config = json!({
        "providers": {"usual": entry(&usual), "other": entry(&other)},
        "routes": [{"model": "gpt-4o", "targets": ["other"]}, {"model": "*", "targets": ["usual"]}],
        "keys": [{"name": "b", "key": "b"}],
    });
    let gateway = Setup::yaml(config.to_string()).start().await;

    gateway.chat(chat::with(chat::hello(), "store", true)).key("b").await.ok();

    assert_eq!(
        gateway.get("/chat/completions/c1").key("b").await.ok().header("x-orkas-target"),
        Some("other")
    );
    assert_eq!(gateway.get("/chat/completions").key("b").await.ok().json()["data"], json!([]));
}

#[tokio::test]
async fn an_eval_cannot_read_the_calls_of_the_whole_account() {
    let provider = answering(json!({"id": "e"})).await;
    let gateway = Setup::to(&[&provider]).with(TWO_KEYS).start().await;
    gateway.post("/evals", "{}").key("a").await.ok();
    let run =
        |kind| gateway.post("/evals/e/runs", json!({"data_source": {"source": {"type": kind}}})).key("a");

    for kind in ["stored_completions", "responses"] {
        run(kind).await.refused(400, "invalid_request");
    }
    run("file_content").await.ok();
}

#[tokio::test]
async fn a_call_that_names_no_model_goes_to_the_default_provider_of_its_api() {
    let provider = answering(json!({})).await;
    let entry = |api: &str| json!({"base_url": provider.url, "api": api});
    let config = json!({
        "providers": {"named": entry("openai"), "claude": entry("anthropic"), "star": entry("openai")},
        "routes": [{"model": "m", "targets": ["named", "claude"]}, {"model": "*", "targets": ["star"]}],
    });
    let usual = Setup::yaml(config.to_string()).start().await;
    let told = Setup::yaml(chat::with(config, "default_provider", "named").to_string()).start().await;

    assert_eq!(usual.get("/files").await.ok().header("x-orkas-target"), Some("star"));
    assert_eq!(told.get("/files").await.ok().header("x-orkas-target"), Some("named"));
    assert_eq!(told.get("/messages/batches").await.ok().header("x-orkas-target"), Some("claude"));
}

#[tokio::test]
async fn legacy_completions_are_metered_and_held_to_a_budget() {
    let provider = Provider::start().await;
    let chunk = json!({"choices": [{"text": "one two three", "finish_reason": "stop"}]});
    provider.always(Reply::stream().event(chunk).event("[DONE]"));
    let gateway =
        Setup::to(&[&provider]).with("keys: [{ name: a, key: a, budget: { tokens: 300 } }]").start().await;

    gateway
        .post("/completions", json!({"model": "m", "prompt": "Count", "stream": true}))
        .key("a")
        .await
        .ok();
    assert_eq!(provider.last_call().json()["max_tokens"], 16);
    let usage = gateway.usage("", 1).await;
    assert_eq!(json!([usage["input_tokens"], usage["output_tokens"]]), json!([1, 3]));

    let many = json!({"model": "m", "prompt": ["a", "b"], "best_of": 20, "max_tokens": 10});
    gateway.post("/completions", many).key("a").await.refused(429, "insufficient_quota");
}

#[tokio::test]
async fn the_official_sdks_reach_the_rest_of_the_api() {
    let provider = Provider::start().await;
    let batch = json!({"id": "batch-1", "results_url": format!("{}/past-the-gateway", provider.url)});
    provider.answer_with(move |call| match (call.head.method.as_str(), call.head.uri.path()) {
        (_, "/v1/messages/batches/batch-1") => Reply::json(200, batch.clone()),
        (_, "/v1/messages/batches/batch-1/results") => {
            Reply::new(200, "application/binary").send("{\"custom_id\":\"first\"}\n")
        }
        (_, "/v1/audio/speech" | "/v1/files/file-1/content") => Reply::new(200, "audio/mpeg").send("sound"),
        ("GET", _) => {
            Reply::json(200, json!({"data": [{"id": "file-0"}, {"id": "file-1"}], "has_more": false}))
        }
        _ => Reply::json(200, json!({"id": "file-1", "text": "heard"})),
    });
    let config = json!({
        "providers": {"p": {"base_url": provider.url}, "claude": {"base_url": provider.url, "api": "anthropic"}},
        "routes": [{"model": "voice", "targets": ["p/whisper-1", "claude/m"]}],
        "keys": [{"name": "sdk", "key": "k"}],
        "shared_objects": ["batch-1"],
    });
    let gateway = Setup::yaml(config.to_string()).start().await;

    let mut client = Command::new(binary::workspace().join(".tools/python/bin/python"));
    client.arg(binary::workspace().join("tests/sdk/passthrough.py")).arg(gateway.url()).kill_on_drop(true);
    let exit = binary::finish(client.env("no_proxy", "127.0.0.1")).await;

    assert!(exit.success, "{}", exit.stderr);
    let expected = json!({
        "transcription": "heard", "speech": "sound", "content": "sound", "files": ["file-1"],
        "model": "voice", "anthropic_models": ["voice"], "anthropic_model": "voice",
        "lifecycle": "active", "batch_results": ["first"],
    });
    assert_eq!(serde_json::from_str::<Value>(&exit.stdout).unwrap(), expected);
}

#[tokio::test]
async fn every_listed_batch_names_its_results_at_the_gateway() {
    let page = |urls: [&str; 2]| {
        let batch = |id, url: Option<&str>| json!({"id": id, "results_url": url});
        json!({"data": [batch("a", Some(urls[0])), batch("b", None), batch("c", Some(urls[1]))]})
    };
    let provider = answering(page(["https://example.com/a", "https://example.com/c"])).await;
    let gateway = claude::setup(&[&provider]).start().await;

    let listed = gateway.get("/messages/batches").await.ok().json();

    assert_eq!(listed, page(["/v1/messages/batches/a/results", "/v1/messages/batches/c/results"]));
}

//! With keys, an object at the provider is reachable only by the key that made it.

use crate::harness::chat::with;
use crate::harness::redis::Redis;
use crate::harness::responses::{ask, completed, greeting, streamed};
use crate::harness::*;

const KEYS: &str =
    "keys: [{name: ann, key: ann}, {name: bob, key: bob}, {name: cy, key: cy, models: [gpt-4o]}]";

fn post_form(gateway: &Gateway, path: &str, name: &str, value: &str) -> Request {
    let form = format!("--x\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n{value}\r\n--x--\r\n");
    gateway.post(path, form).header("content-type", "multipart/form-data; boundary=x")
}

/// Has `key` make an object with this id.
async fn make(gateway: &Gateway, provider: &Provider, key: &str, path: &str, id: &str) {
    provider.script([Reply::json(200, json!({"id": id}))]);
    gateway.post(path, "{}").key(key).await.ok();
}

fn chat_with(file: &str) -> Value {
    let content = json!([{"type": "file", "file": {"file_id": file}}]);
    json!({"model": "gpt-4o", "messages": [{"role": "user", "content": content}]})
}

fn answer_anything(provider: &Provider) {
    provider.answer_with(|call| match call.head.uri.path() {
        "/v1/chat/completions" => chat::healthy(call),
        "/v1/responses" => Reply::json(200, greeting("1")),
        _ => Reply::json(200, json!({})),
    });
}

#[tokio::test]
async fn an_id_in_a_path_a_body_or_a_form_must_be_the_keys_own() {
    let provider = Provider::start().await;
    let gateway = Setup::to(&[&provider]).with(KEYS).start().await;
    answer_anything(&provider);
    make(&gateway, &provider, "ann", "/files", "file-ann").await;
    for key in ["ann", "bob"] {
        make(&gateway, &provider, key, "/vector_stores", &format!("vs_{key}")).await;
    }
    let calls = |key: &str, id: &str| {
        let tool = json!([{"type": "code_interpreter", "container": {"type": "auto", "file_ids": [id]}}]);
        let item = json!({"role": "user", "content": [{"type": "input_file", "file_id": id}]});
        [
            gateway.chat(chat_with(id)),
            gateway.post("/responses", with(ask("Hi"), "tools", tool)),
            gateway.post("/conversations", json!({"items": [item]})),
            gateway.post("/images/edits", json!({"model": "m", "images": [{"file_id": id}]})),
            gateway
                .post(&format!("/vector_stores/vs_{key}/file_batches"), json!({"files": [{"file_id": id}]})),
            gateway.get(&format!("/vector_stores/vs_{key}/files/{id}/content")),
            gateway.post(&format!("/videos?input_reference%5Bfile_id%5D={id}"), "{}"),
            post_form(&gateway, "/videos", "input_reference[file_id]", id),
            post_form(&gateway, "/audio/transcriptions", "file_id", id),
        ]
        .map(|call| call.key(key))
    };

    for call in calls("bob", "file-ann").into_iter().chain(calls("ann", "file-outside")) {
        call.await.refused(404, "not_found");
    }
    gateway.get("/files?after=file-ann").key("bob").await.refused(404, "not_found");
    assert_eq!(provider.calls().len(), 3);
    for call in calls("ann", "file-ann") {
        call.await.ok();
    }
    gateway.chat(with(chat::hello(), "metadata", json!({"file_id": "file-ann"}))).key("bob").await.ok();
}

#[tokio::test]
async fn an_items_id_does_not_become_a_keys_own_by_showing_in_its_input() {
    let provider = Provider::start().await;
    let gateway = Setup::to(&[&provider]).with(KEYS).start().await;
    let echo = json!({"data": [{"type": "message", "id": "msg_ann", "content": "A decoy"}]});
    provider.script([greeting("ann"), greeting("bob"), echo].map(|reply| Reply::json(200, reply)));
    for key in ["ann", "bob"] {
        gateway.post("/responses", ask("Hi")).key(key).await.ok();
    }

    gateway.get("/responses/resp_bob/input_items").key("bob").await.ok();

    gateway.post("/responses", ask(json!([{"id": "msg_ann"}]))).key("bob").await.refused(404, "not_found");
}

#[tokio::test]
async fn a_file_does_not_become_a_keys_own_by_being_cited_in_an_item_that_it_stored() {
    let provider = Provider::start().await;
    let gateway = Setup::to(&[&provider]).with(KEYS).start().await;
    let cited =
        json!([{"type": "output_text", "annotations": [{"type": "file_path", "file_id": "file-outside"}]}]);
    let item = json!({"type": "message", "id": "msg_1", "content": cited});
    provider.script([json!({"id": "conv_1", "object": "conversation"}), item].map(|it| Reply::json(200, it)));
    gateway.post("/conversations", "{}").key("bob").await.ok();

    gateway.get("/conversations/conv_1/items/msg_1").key("bob").await.ok();

    gateway.get("/files/file-outside/content").key("bob").await.refused(404, "not_found");
}

#[tokio::test]
async fn a_forms_prompt_is_text_and_a_failed_responses_error_shows_no_key() {
    let provider = Provider::start().await;
    let gateway = Setup::to(&[&provider]).with(KEYS).start().await;
    answer_anything(&provider);
    post_form(&gateway, "/images/edits", "prompt", r#"{"id":"shot_01"}"#).key("ann").await.ok();

    gateway.post("/responses", ask("Hi")).key("ann").await.ok();
    let error = json!({"message": "secret-of-p1 has expired"});
    provider.script([Reply::json(200, json!({"id": "resp_1", "object": "response", "error": error}))]);
    let failed = gateway.get("/responses/resp_1").key("ann").await.ok().text();

    assert!(failed.contains("************ has expired"), "{failed}");
}

#[tokio::test]
async fn with_no_keys_the_provider_alone_decides() {
    let provider = Provider::start().await;
    let gateway = Setup::to(&[&provider]).start().await;
    answer_anything(&provider);

    gateway.chat(chat_with("file-outside")).key("sk-own").await.ok();
    gateway.get("/files/file-outside").key("sk-own").await.ok();
}

#[tokio::test]
async fn the_operator_shares_objects_for_use_and_a_pattern_opens_no_keys_own() {
    let provider = Provider::start().await;
    let gateway =
        Setup::to(&[&provider]).with(KEYS).with("shared_objects: ['file-*', vs_docs, cntr_1]").start().await;
    answer_anything(&provider);
    make(&gateway, &provider, "ann", "/files", "file-ann").await;
    make(&gateway, &provider, "ann", "/vector_stores", "vs_docs").await;

    gateway.chat(chat_with("file-outside")).key("bob").await.ok();
    gateway.post("/vector_stores/vs_docs/search", "{}").key("bob").await.ok();
    gateway.chat(chat_with("file-ann")).key("bob").await.refused(404, "not_found");
    gateway.chat(chat_with("file-ann ")).key("bob").await.refused(404, "not_found");
    gateway.post("/vector_stores/vs_docs/files", "{}").key("bob").await.refused(403, "shared_object");
    gateway.post("/vector_stores/vs_docs/files", "{}").key("ann").await.ok();

    let echo = json!([{"type": "code_interpreter_call", "id": "ci_1", "container_id": "cntr_1"}]);
    provider.script([Reply::json(200, completed("resp_1", echo, [1, 1]))]);
    let tools = json!([{"type": "code_interpreter", "container": "cntr_1"}]);
    gateway.post("/responses", with(ask("Hi"), "tools", tools)).key("bob").await.ok();
    gateway.get("/containers/cntr_1").sending("DELETE", "").key("bob").await.refused(403, "shared_object");
}

#[tokio::test]
async fn what_a_hosted_tool_makes_is_its_callers_and_is_read_where_it_was_made() {
    let (default, maker) = (Provider::start().await, Provider::start().await);
    default.always(Reply::error(503, "overloaded"));
    let call = json!({"type": "code_interpreter_call", "id": "ci_1", "container_id": "cntr_1"});
    let response = completed("resp_1", json!([call]), [1, 1]);
    for reply in [Reply::json(200, &response), streamed(&response)] {
        let gateway = Setup::to(&[&default, &maker]).route("retry: {max: 0}").with(KEYS).start().await;
        maker.script([reply, Reply::json(200, json!({"data": [{"id": "cfile_1"}]}))]);
        maker.always(Reply::json(200, json!({})));

        gateway.post("/responses", ask("Plot it")).key("ann").await.ok();

        let files = gateway.get("/containers/cntr_1/files").key("ann").await.ok();
        assert_eq!(files.header("x-orkas-target"), Some("p2"));
        gateway.get("/containers/cntr_1/files").key("bob").await.refused(404, "not_found");
        gateway.get("/files/cfile_1").key("ann").await.ok();
    }
}

#[tokio::test]
async fn claudes_containers_files_and_threads_are_their_callers() {
    let provider = Provider::start().await;
    let output =
        json!({"type": "result", "content": [{"type": "code_execution_output", "file_id": "file_1"}]});
    let block = json!({"type": "code_execution_tool_result", "content": output});
    let usage = json!({"input_tokens": 700, "output_tokens": 2});
    let container = json!({"id": "container_1"});
    let whole = with(claude::message(json!([block]), usage.clone()), "container", container.clone());
    let events = [
        json!({"type": "message_start", "message": claude::message(json!([]), usage.clone())}),
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
        json!({"type": "message_delta", "delta": {"stop_reason": "end_turn", "container": container}, "usage": usage}),
        json!({"type": "message_stop"}),
    ];
    let asking = |field, value| with(claude::ask("Hi"), field, value);
    let continued = asking("thread", json!({"type": "continue", "previous_message_id": whole["id"]}));
    let upload = json!([{"role": "user", "content": [{"type": "container_upload", "file_id": "file_1"}]}]);
    for reply in [Reply::json(200, &whole), claude::stream(events)] {
        let keys = "keys: [{name: ann, key: ann}, {name: bob, key: bob}]";
        let gateway = claude::setup(&[&provider]).with(keys).start().await;
        provider.script([reply]);
        provider.always(claude::says("Hi", usage.clone()));
        gateway.post("/messages", asking("thread", json!({"type": "create"}))).key("ann").await.ok();

        for body in [asking("container", json!("container_1")), asking("messages", upload.clone())] {
            for path in ["/messages", "/messages/count_tokens"] {
                gateway.post(path, &body).key("bob").await.refused(404, "not_found");
                gateway.post(path, &body).key("ann").await.ok();
            }
            let batch = json!({"requests": [{"custom_id": "1", "params": body}]});
            gateway.post("/messages/batches", batch).key("bob").await.refused(404, "not_found");
        }
        let lost = gateway.post("/messages", &continued).key("bob").await.refused(404, "thread_not_found");
        assert_eq!(lost.json()["error"]["details"]["error_code"], "thread_not_found");
        gateway.post("/messages", &continued).key("ann").await.ok();

        let skill = |id| asking("container", json!({"skills": [{"type": "anthropic", "skill_id": id}]}));
        gateway.post("/messages", skill("pptx")).key("bob").await.ok();
        gateway.post("/messages", skill("skill_01")).key("bob").await.refused(404, "not_found");
    }
}

#[tokio::test]
async fn a_thread_goes_on_where_it_is_held_and_its_size_counts_against_a_budget() {
    let (first, holder) = (Provider::start().await, Provider::start().await);
    let keys = "keys: [{name: ann, key: ann, budget: {tokens: 25000}}]";
    let gateway = claude::setup(&[&first, &holder]).route("retry: {max: 0}").with(keys).start().await;
    first.always(Reply::json(529, claude::error("overloaded_error", "busy")));
    holder.always(claude::says("Hi", json!({"input_tokens": 9000, "output_tokens": 2})));
    let send = |thread| gateway.post("/messages", with(claude::ask("Hi"), "thread", thread)).key("ann");

    let id = send(json!({"type": "create"})).await.ok().json()["id"].clone();

    let continued = json!({"type": "continue", "previous_message_id": id});
    send(continued.clone()).await.ok();
    send(continued).await.refused(429, "insufficient_quota");
    assert_eq!([first.calls().len(), holder.calls().len()], [1, 2]);
}

#[tokio::test]
async fn a_fine_tuned_model_is_its_makers() {
    const MODEL: &str = "ft:gpt-4o:acme::a1";
    let provider = Provider::start().await;
    let gateway = Setup::to(&[&provider]).with(KEYS).start().await;
    provider.answer_with(|call| match call.head.uri.path() {
        "/v1/models" => Reply::json(200, json!({"data": [{"id": MODEL}, {"id": "gpt-4o"}]})),
        "/v1/chat/completions" => chat::healthy(call),
        _ => Reply::json(200, json!({"id": "ftjob-1", "fine_tuned_model": MODEL})),
    });
    make(&gateway, &provider, "ann", "/fine_tuning/jobs", "ftjob-1").await;
    gateway.get("/fine_tuning/jobs/ftjob-1").key("ann").await.ok();

    gateway.chat(with(chat::hello(), "model", MODEL)).key("ann").await.ok();
    gateway.chat(with(chat::hello(), "model", MODEL)).key("bob").await.refused(404, "not_found");
    gateway.post("/fine_tuning/jobs", json!({"model": MODEL})).key("bob").await.refused(404, "not_found");
    for (key, is_listed) in [("ann", true), ("bob", false)] {
        assert_eq!(gateway.get("/models").key(key).await.ok().text().contains(MODEL), is_listed);
    }
}

#[tokio::test]
async fn a_batchs_lines_are_held_to_owners_and_models_whether_uploaded_whole_or_in_parts() {
    let provider = Provider::start().await;
    let gateway = Setup::to(&[&provider]).with(KEYS).start().await;
    make(&gateway, &provider, "ann", "/files", "file-ann").await;
    let cases = [
        ("ann", chat_with("file-ann"), 200),
        ("bob", chat_with("file-ann"), 404),
        ("cy", chat::hello(), 200),
        ("cy", with(chat::hello(), "model", "dear"), 403),
        ("cy", with(ask("Draw"), "tools", json!([{"type": "image_generation"}])), 403),
    ];
    for (number, (key, body, status)) in cases.into_iter().enumerate() {
        let line = json!({"custom_id": "1", "method": "POST", "url": "/v1/chat/completions", "body": body})
            .to_string();
        let (whole, joined, upload) =
            (format!("file-{number}"), format!("joined-{number}"), format!("upload_{number}"));
        let content = line.clone();
        provider.answer_with(move |call| match call.head.method.as_str() {
            "GET" => Reply::new(200, "application/octet-stream").send(content.clone()),
            _ => Reply::json(200, json!({})),
        });
        provider.script([Reply::json(200, json!({"id": whole}))]);
        post_form(&gateway, "/files", "file", &line).key(key).await.ok();
        make(&gateway, &provider, key, "/uploads", &upload).await;
        for part in <[&str; 2]>::from(line.split_at(40)) {
            post_form(&gateway, &format!("/uploads/{upload}/parts"), "data", part).key(key).await.ok();
        }
        provider.script([Reply::json(200, json!({"id": upload, "file": {"id": joined}}))]);
        gateway.post(&format!("/uploads/{upload}/complete"), "{}").key(key).await.ok();

        for file in [&whole, &joined] {
            let reply = gateway.post("/batches", json!({"input_file_id": file})).key(key).await;
            assert_eq!(reply.status, status, "{file}: {}", reply.text());
            assert_eq!(provider.last_call().head.uri.path() == "/v1/batches", status == 200);
        }
    }
    assert!(provider.calls().iter().all(|call| call.head.uri.path() != "/v1/files/file-0/content"));
}

#[tokio::test]
async fn what_a_batch_made_is_its_owners_and_an_uploaded_file_cannot_pose_as_results() {
    let provider = Provider::start().await;
    let gateway = Setup::to(&[&provider]).with(KEYS).start().await;
    answer_anything(&provider);
    let call = json!([{"type": "code_interpreter_call", "id": "ci_1", "container_id": "cntr_1"}]);
    let line = json!({"response": {"body": completed("resp_9", call, [1, 1])}}).to_string();
    let results =
        || Reply::new(200, "application/json").send(line[..30].to_owned()).send(line[30..].to_owned());
    make(&gateway, &provider, "bob", "/files", "file-forged").await;
    provider.script([
        Reply::json(200, json!({"id": "batch_1", "output_file_id": "file-out"})),
        results(),
        results(),
    ]);
    gateway.post("/batches", "{}").key("ann").await.ok();

    assert_eq!(gateway.get("/files/file-forged/content").key("bob").await.ok().text(), line);
    assert_eq!(gateway.get("/files/file-out/content").key("ann").await.ok().text(), line);

    for path in ["/containers/cntr_1", "/responses/resp_9"] {
        gateway.get(path).key("bob").await.refused(404, "not_found");
        gateway.get(path).key("ann").await.ok();
    }
}

#[tokio::test]
async fn what_a_streamed_run_of_an_assistant_makes_is_its_callers() {
    let provider = Provider::start().await;
    let gateway = Setup::to(&[&provider]).with(KEYS).start().await;
    answer_anything(&provider);
    let delta = json!({"id": "msg_1", "delta": {"content": [{"image_file": {"file_id": "file-plot"}}]}});
    provider.script([Reply::stream()
        .event(json!({"id": "run_1", "thread_id": "thread_1"}))
        .event(delta)
        .stall()]);

    let mut run = gateway.post("/threads/runs", "{}").key("ann").open().await;
    run.read_until("file-plot").await;

    for path in ["/threads/thread_1/runs/run_1", "/files/file-plot/content"] {
        gateway.get(path).key("ann").await.ok();
        gateway.get(path).key("bob").await.refused(404, "not_found");
    }
}

#[tokio::test]
async fn an_upload_whose_owner_cannot_be_recorded_fails_and_is_deleted() {
    let (provider, mut redis) = (Provider::start().await, Redis::start());
    let gateway = Setup::to(&[&provider])
        .with(KEYS)
        .with(&format!("state: {{redis: '{}'}}", redis.url()))
        .start()
        .await;
    provider.always(Reply::json(200, json!({"id": "file-1"})));
    redis.stop();

    post_form(&gateway, "/files", "file", "secret").key("ann").await.refused(503, "state_unavailable");

    let head = provider.last_call().head;
    assert_eq!((head.method.as_str(), head.uri.path()), ("DELETE", "/v1/files/file-1"));
}

#[tokio::test]
async fn a_new_key_with_an_old_name_inherits_nothing() {
    let provider = Provider::start().await;
    let gateway = Setup::to(&[&provider]).start().await;
    answer_anything(&provider);
    let issue = async || {
        let made = gateway.run("keys create ann").await;
        made.stdout.split_whitespace().find(|word| word.starts_with("sk-orkas-")).unwrap().to_owned()
    };
    let old = issue().await;
    make(&gateway, &provider, &old, "/files", "file-1").await;
    gateway.post("/responses", ask("Hi")).key(&old).await.ok();

    assert!(gateway.run("keys revoke ann").await.success);
    let new = issue().await;

    eventually("the new key is known", async || gateway.get("/files").key(&new).succeeds().await).await;
    for path in ["/files/file-1", "/responses/resp_1"] {
        gateway.get(path).key(&new).await.refused(404, "not_found");
    }
}

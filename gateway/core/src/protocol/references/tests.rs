use serde_json::{Value, json};

use super::places::{ASSISTANT_REPLY, CHAT_REQUEST, MODEL_REQUEST, OBJECT_REQUEST};
use super::*;
use crate::json::ItemHints;

fn ids(references: &References) -> Vec<&str> {
    references.iter().map(|(reference, _)| &*reference.id).collect()
}

fn read(text: &str, shape: &'static IdLayout) -> References {
    let mut references = References::default();
    references.read_body(text.as_bytes(), None, shape).unwrap();
    references
}

/// Builds the body that has `id` at a path such as `tools[].container` or `content[type].file_id`.
fn body_with(path: &str, id: &str) -> String {
    let wrap = |inner: Value, step: &str| match step.split_once('[') {
        None => json!({ step: inner }),
        Some((name, "]")) => json!({ name: [inner] }),
        Some((name, kind)) => {
            let mut block = inner;
            block["type"] = kind.trim_end_matches(']').into();
            json!({ name: [block] })
        }
    };
    path.rsplit('.').fold(id.into(), wrap).to_string()
}

fn assert_places(shape: &'static IdLayout, id: &str, paths: &str, expected: &[&str]) {
    for path in paths.split_whitespace() {
        assert_eq!(ids(&read(&body_with(path, id), shape)), expected, "{path}");
    }
}

#[test]
fn an_id_is_found_wherever_an_api_lets_it_stand() {
    let chat = "messages[].content[file].file.file_id messages[].audio.id audio.voice.id";
    assert_places(&CHAT_REQUEST, "id_1", chat, &["id_1"]);
    let calls = "previous_response_id conversation conversation.id prompt.id input[item_reference].id input[].id
        prompt.variables.report[input_file].file_id prompt_cache_options.comparison_response_id
        input[message].content[input_image].file_id input[function_call_output].output[input_file].file_id
        input[computer_call_output].output[computer_screenshot].file_id input[code_interpreter_call].container_id
        input[shell_call].environment.container_id input[video_read_call].file_id
        input[message].content[output_text].annotations[file_path].file_id
        input[additional_tools].tools[].vector_store_ids[] input[].tools.add[].definition.container
        tools[].vector_store_ids[] tools[].container tools[].container.file_ids[] tools[].tunnel_id
        tools[].input_image_mask.file_id tools[].environment.skills[].skill_id tools[].environment.file_ids[]
        container container.id container.skills[].skill_id thread.previous_message_id diagnostics.previous_message_id
        messages[].content[container_upload].file_id messages[].content[document].source.file_id
        messages[].content[tool_result].content[document].source.content[image].source.file_id
        messages[].content[code_execution_tool_result].content[code_execution_result].content[output].file_id
        voice.id images[].file_id mask.file_id previous_request_id input_reference.file_id video.id file_id";
    assert_places(&MODEL_REQUEST, "id_1", calls, &["id_1"]);
    let objects = "file_ids[] files[].file_id input_file_id part_ids[] training_file validation_file assistant_id
        skills[].skill_id items[].id attachments[].file_id content[image_file].image_file.file_id
        additional_messages[].attachments[].file_id thread.messages[].attachments[].file_id
        tool_resources.file_search.vector_stores[].file_ids[] thread.tool_resources.code_interpreter.file_ids[]
        data_source.source.id data_source.sampling_params.tools[].vector_store_ids[]
        data_source.input_messages.template[].content[input_file].file_id
        requests[].params.messages[].content[image].source.file_id";
    assert_places(&OBJECT_REQUEST, "id_1", objects, &["id_1"]);
}

#[test]
fn a_fine_tuned_model_is_an_object_and_no_other_model_is() {
    let paths = "model tools[].model fallbacks[].model data_source.model testing_criteria[].model
        method.reinforcement.grader.graders.style.model requests[].params.model";
    for model in ["ft:gpt-4o:acme::a1", "FT:gpt-4o:acme::a1:ckpt-step-9", "openai/ft:m:a", "gpt-4o.ft-0a1b"] {
        assert_places(&OBJECT_REQUEST, model, paths, &[model]);
    }
    for model in ["gpt-4o", "llama3:ft-v2", "microsoft:phi", "é"] {
        assert_places(&OBJECT_REQUEST, model, paths, &[]);
    }
}

#[test]
fn text_schemas_metadata_and_a_clients_own_tool_data_name_nothing() {
    let paths = "metadata.file_id messages[].content messages[].content[text].text input prompt instructions
        tools[].function.parameters.properties.file_id.default tools[].parameters.file_id tools[].headers.file_id
        tools[].input_schema.properties.container.const tools[].input_examples[].file_id tools[].filters.file_id
        messages[].content[tool_use].input.file_id messages[].content[tool_use].id messages[].id
        messages[].tool_calls[].function.arguments.file_id messages[].content[tool_result].content.file_id
        input[function_call_output].output.file_id input[function_call_output].id input[function_call].arguments.file_id
        response_format.json_schema.schema.file_id text.format.schema.file_id prompt.variables.file_id
        attributes.file_id files[].attributes.file_id data_source.source.content[].item.file_id tool_outputs[].output";
    assert_places(&OBJECT_REQUEST, "id_1", paths, &[]);
    assert_places(&CHAT_REQUEST, "id_1", "thread_id conversation", &[]);
}

#[test]
fn no_spelling_or_repetition_of_a_field_hides_an_id() {
    for body in [
        r#"{"file_id": "x", "file_id": null}"#,
        r#"{"FILE_ID": "x"}"#,
        r#"{"fileId": "x"}"#,
        r#"{"\u0066ile_id": "\u0078"}"#,
        r#"{"file_idſ": [["x"]]}"#,
        r#"{"tools": [{"container": "x"}], "tools": []}"#,
        r#"{"input": [{"type": "item_reference", "id": "x", "type": "message", "content": "Hi"}]}"#,
        r#"{"input": [{"id": "x", "type": "message", "content": "Hi", "Type": "item_reference"}]}"#,
        r#"{"input": [{"ID": "x", "type": "item_reference"}]}"#,
        r#"{"input": [{"output": {"TYPE": "computer_screenshot", "file_id": "x"}}]}"#,
        "\u{feff}{\"file_id\": \"x\"}",
    ] {
        assert_eq!(ids(&read(body, &OBJECT_REQUEST)), ["x"], "{body}");
    }
    assert!(
        read(r#"{"Data_Source": {"source": {"TYPE": "responses"}}}"#, &OBJECT_REQUEST).validate().is_err()
    );
}

#[test]
fn a_field_of_a_form_or_a_query_is_a_path() {
    let field = |name, value: &str, is_file| {
        let mut references = References::default();
        references.read_field(name, value.as_bytes(), is_file, &OBJECT_REQUEST);
        ids(&references).concat()
    };
    for name in ["file_id", "File_Ids[]", "images[0][file_id]", "input_reference.file_id", "video", "after"] {
        assert_eq!(field(name, "x", false), "x", "{name}");
    }
    assert_eq!(field("video", r#"{"id": "x"}"#, false), "x");
    assert_eq!(field("file_id", "x", true), "x");
    assert_eq!(
        [field("video", "x", true), field("prompt", "x", false), field("metadata[file_id]", "x", false)],
        [""; 3]
    );
}

#[test]
fn a_body_past_the_limits_is_refused() {
    let deep = body_with(&format!("messages[].{}file_id", "content[text].".repeat(MAX_DEPTH)), "x");
    let many =
        json!({"file_ids": (0..=MAX_REFERENCES).map(|n| n.to_string()).collect::<Vec<_>>()}).to_string();
    for body in [deep, many] {
        assert!(read(&body, &OBJECT_REQUEST).validate().is_err());
    }
}

#[test]
fn a_reply_shows_what_was_made_and_not_what_was_cited() {
    let made =
        "container.id message.container.id delta.container.id choices[].delta.audio.id item.container_id
        content[result].content[result].content[bash_code_execution_output].file_id
        response.output[message].content[output_text].annotations[container_file_citation].file_id
        annotation[file_path].file_id output[shell_call].environment.container_id";
    for path in made.split_whitespace() {
        let reply = body_with(path, "x");
        assert!(may_hold_outputs(reply.as_bytes()), "{path}");
        assert_eq!(ids(&References::of_model_reply(reply.as_bytes())), ["x"], "{path}");
    }
    let cited =
        "output[message].content[output_text].annotations[file_citation].file_id metadata.container_id
        output[file_search_call].results[].file_id content[tool_use].input.container_id data[].container_id";
    assert_places(&places::MODEL_REPLY, "x", cited, &[]);
    let jobs = "output_file_id error_file_id file.id result_files[] fine_tuned_model data[].fine_tuned_model_checkpoint
        data[].content[].image_file.file_id delta.content[].text.annotations[].file_path.file_id
        step_details.tool_calls[].code_interpreter.outputs[].image.file_id tool_resources.file_search.vector_store_ids[]";
    assert_places(&ASSISTANT_REPLY, "x", jobs, &["x"]);
    assert_places(
        &ASSISTANT_REPLY,
        "x",
        "input_file_id data[].file_id content[].text.annotations[].file_citation.file_id",
        &[],
    );
}

proptest::proptest! {
    #[test]
    fn remembered_messages_change_no_result(
        histories in proptest::collection::vec(proptest::collection::vec(0..4_usize, 1..9), 1..12),
        capacity in 1..40_usize,
    ) {
        let (hints, scanned) = (ItemHints::new(64), ScannedItems::new(capacity));
        let message = |n: &usize| match n {
            0 | 1 => json!({"content": format!("text {n}")}),
            _ => json!({"content": [{"type": "file", "file": {"file_id": format!("file-{n}")}}]}),
        };
        for history in histories {
            let messages: Vec<_> = history.iter().map(message).collect();
            let body = json!({"messages": messages, "user": "x".repeat(MAX_UNCACHED_BYTES)}).to_string();
            let document = Document::parse(body.clone().into(), &["messages"], Fingerprint::default(), &hints).unwrap();
            assert_eq!(References::of_document(&document, &CHAT_REQUEST, &scanned).found, read(&body, &CHAT_REQUEST).found);
        }
    }
}

//! `orkas eval`.

use crate::harness::orchestrator::Project;
use crate::harness::*;

#[tokio::test]
async fn the_example_passes_alone_and_its_rewrite_is_a_regression() {
    let example = binary::workspace().join("config/orchestrator");
    let project = Project::new("{}").env("PATH", std::env::var_os("PATH").unwrap());
    let eval = async |versions: &str| {
        let mut command = project.command(&format!("eval eval/cases.yaml {versions} --data"));
        command.arg(project.path("data")).current_dir(&example).output().await.unwrap()
    };

    assert_eq!(eval("flow/measure").await.status.code(), Some(0));
    let compared = eval("flow/measure eval/measure-by-spaces.yaml").await;

    assert_eq!(compared.status.code(), Some(4));
    let words = String::from_utf8(compared.stdout).unwrap().split_whitespace().collect::<Vec<_>>().join(" ");
    for row in ["two spaces pass FAIL worse", "success 3/3 (100%) 2/3 (66%)", "tool calls 3 0"] {
        assert!(words.contains(row), "{words}");
    }
    assert_eq!(project.path("data/eval").read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn one_agent_is_compared_under_two_configurations() {
    let (model, tool) = (Provider::start().await, Provider::echo().await);
    let gateway = Setup::to(&[&model]).start().await;
    let agent = |instructions| {
        format!("agents: {{a: {{model: gpt-4o, instructions: {instructions}, tools: [echo]}}}}")
    };
    let project = Project::with_tools(&tool, &agent("Look")).gateway(&gateway);
    let edited = std::fs::read_to_string(project.path("orkas.yaml")).unwrap().replace("Look", "Guess");
    let project =
        project.file("new.yaml", edited).file("c.csv", "\u{feff}Prompt;Expected\r\nCapital?;Paris\r\n");
    tool.script([Reply::error(500, "down")]);
    model.answer_with(|call| {
        let messages = call.json()["messages"].take();
        let guesses = messages[0]["content"] == "Guess";
        let mut reply = chat::completion(if guesses { "Lyon" } else { "Paris" }, chat::usage(10, 1));
        if !guesses && messages[2].is_null() {
            reply["choices"][0]["message"]["tool_calls"] =
                json!([{"id": "1", "type": "function", "function": {"name": "echo", "arguments": "{}"}}]);
        }
        Reply::json(200, reply)
    });

    let exit = project.orkas("eval c.csv agent/a --candidate-config new.yaml --repeat 2 --json").await;

    let report: Value = exit.stdout.parse().unwrap();
    let totals = |of: &Value| {
        json!([of["passed"], of["usage"]["input_tokens"], of["usage"]["nano_usd"], of["tool_failures"]])
    };
    assert_eq!(totals(&report["versions"][0]), json!([2, 40, 4 * 35_000, 1]));
    assert_eq!(totals(&report["versions"][1]), json!([0, 20, 2 * 35_000, 0]));
    assert_eq!(report["cases"][0]["runs"][1][0]["output"], "Lyon");
    assert!(exit.error_output().contains("regression: case \"#1\" got worse"));
}

#[tokio::test]
async fn a_run_that_waits_or_hangs_fails_its_case_and_a_childs_calls_count() {
    let tool = Provider::start().await;
    tool.answer_with(|call| if call.json()["hang"] == true { Reply::silence() } else { Reply::json(200, 1) });
    let inner = "{name: inner, inputs: {hang: {}}, nodes: {ask: {approval: Sure}, \
                 go: {needs: [ask], tool: echo, args: {hang: '{{ inputs.hang }}'}}}}";
    let project = Project::with_tools(&tool, "flows: [inner.yaml]")
        .file("inner.yaml", inner)
        .file("f.yaml", "{inputs: {hang: {default: false}}, nodes: {a: {flow: inner, args: '{{ inputs }}'}}}")
        .file("waits.yaml", "[{approve: ask, calls: echo}, {}]")
        .file("hangs.yaml", "[{approve: ask, inputs: {hang: true}}]");

    let waits = project.orkas("eval waits.yaml f.yaml --min-success 50").await.printed();
    let hangs = project.orkas("eval hangs.yaml f.yaml --timeout 300ms").await;

    assert!(waits.contains("#2, f.yaml: ask waits: Sure") && waits.contains("1/2 (50%)"), "{waits}");
    assert!(!hangs.success && hangs.stdout.contains("it took over 300ms"), "{}", hangs.stdout);
}

#[tokio::test]
async fn an_error_in_the_last_case_is_found_before_the_first_runs() {
    let tool = Provider::echo().await;
    let project = Project::with_tools(&tool, "").file("f.yaml", "nodes: {a: {tool: send}}");
    for (last, cause) in [("inputs: {x: 1}", "has no input \"x\""), ("avoids: sned", "did you mean \"send\"")]
    {
        project.write("c.yaml", format!("[{{}}, {{{last}}}]"));
        let stderr = project.orkas("eval c.yaml f.yaml").await.error_output();
        assert!(stderr.contains("case \"#2\"") && stderr.contains(cause), "{stderr}");
    }
    assert!(tool.calls().is_empty());
}

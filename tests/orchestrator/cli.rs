//! The commands, with a daemon and without.

use std::process::Stdio;

use crate::harness::binary::send_signal;
use crate::harness::orchestrator::Project;
use crate::harness::{Provider, Reply, Value, binary, json};

const FLOW: &str = "\u{feff}name: two\r
inputs: { text: { type: string }, n: { type: integer, default: 1 } }\r
nodes:\r
  first: { tool: send, args: { text: '{{ inputs.text }}', n: '{{ inputs.n }}' } }\r
  second: { needs: [first], tool: echo, args: { text: '{{ nodes.first.output.text }}' } }\r
output: '{{ nodes.second.output.text }}'\r
";
const ASKING: &str = "name: asking\nnodes:\n  ask: { approval: 'Go on?' }\noutput: done\n";

async fn newest(project: &Project) -> String {
    let runs: Value = project.orkas("runs --json").await.printed().parse().unwrap();
    runs["runs"][0]["id"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn run_prints_the_output_and_needs_no_daemon_nor_minds_one() {
    let tool = Provider::echo().await;
    let project = Project::with_tools(&tool, "").file("two.yaml", FLOW);

    let alone = project.orkas("run two.yaml --input text=007 --input n=7").await;
    assert!(alone.stderr.contains("succeeded first"), "{}", alone.stderr);
    assert_eq!(alone.printed(), "007");
    assert_eq!(tool.calls()[0].json(), json!({"text": "007", "n": 7}));
    let shown = project.orkas(&format!("show {}", newest(&project).await)).await.printed();
    assert!(shown.starts_with("two succeeded") && shown.contains("second  succeeded  echo"), "{shown}");

    let daemon = project.serve().await;
    let run: Value =
        daemon.project.orkas("run two.yaml --input text=b --json").await.printed().parse().unwrap();
    assert_eq!((&run["status"], &run["output"]), (&json!("succeeded"), &json!("b")));
}

#[tokio::test]
async fn a_run_that_was_interrupted_killed_or_failed_resumes_and_repeats_no_finished_node() {
    for signal in [Some("INT"), Some("KILL"), None] {
        let tool = Provider::echo().await;
        tool.script([
            Reply::json(200, json!({"text": "kept"})),
            signal.map_or(Reply::error(400, "no"), |_| Reply::silence()),
        ]);
        let project = Project::with_tools(&tool, "").file("two.yaml", FLOW);
        let mut process =
            project.command("run two.yaml --input text=a").stderr(Stdio::null()).spawn().unwrap();
        tool.has_had_calls(2).await;
        if let Some(signal) = signal {
            send_signal(&process, signal).await;
        }
        assert!(!process.wait().await.unwrap().success());

        let resumed = project.orkas(&format!("run --resume {}", newest(&project).await)).await;

        assert_eq!((resumed.printed().as_str(), tool.calls().len()), ("kept", 3), "{signal:?}");
    }
}

#[tokio::test]
async fn with_no_terminal_a_question_ends_the_command_and_a_flag_answers_it() {
    let outer = "nodes:\n  inner: { flow: asking }\noutput: '{{ nodes.inner.output }}'";
    let project = Project::new("flows: [flows]").file("flows/asking.YML", ASKING).file("outer.yaml", outer);

    let waiting = project.command("run outer.yaml").output().await.unwrap();

    assert_eq!(waiting.status.code(), Some(3));
    let advice = String::from_utf8(waiting.stderr).unwrap();
    let (_, words) = advice.trim_end().rsplit_once("orkas ").unwrap();
    assert!(words.ends_with("--approve ask"), "{advice}");
    assert_eq!(project.orkas(words).await.printed(), "done");
}

#[tokio::test]
async fn a_question_is_asked_at_a_terminal() {
    const TYPIST: &str = "
import os, pty, sys
process, terminal = pty.fork()
if not process:
    os.execv(sys.argv[2], [sys.argv[2], 'run', 'asking.yaml'])
for answer in ('maybe', sys.argv[1]):
    seen = b''
    while b'ask: Go on? [y/n]' not in seen:
        seen += os.read(terminal, 1000)
    os.write(terminal, answer.encode() + b'\\n')
try:
    while os.read(terminal, 1000): pass
except OSError: pass
print(os.waitstatus_to_exitcode(os.waitpid(process, 0)[1]))";
    let project = Project::new("").file("asking.yaml", ASKING);
    for (answer, code) in [("Y", "0"), ("no", "1")] {
        let mut python = tokio::process::Command::new("python3");
        python.args(["-c", TYPIST, answer]).arg(project.command("run").as_std().get_program());
        assert_eq!(
            binary::finish(python.current_dir(project.path("")).kill_on_drop(true)).await.printed(),
            code
        );
    }
}

#[tokio::test]
async fn what_a_tool_writes_cannot_drive_the_terminal() {
    let tool = Provider::echo().await;
    let text = "a\u{1b}[2J\u{9b}1m\u{202e}\rb\nc";
    tool.always(Reply::json(200, json!({"text": text})));
    let project = Project::with_tools(&tool, "").file("two.yaml", FLOW);

    let shown = project.orkas("run two.yaml --input text=a").await.printed();
    let json = project.orkas(&format!("show {} --json", newest(&project).await)).await.printed();
    tool.always(Reply::new(400, "text/plain").send(text));
    let failed = project.orkas("run two.yaml --input text=a").await.error_output();

    assert_eq!(shown, "a\\u001b[2J\\u009b1m\\u202e\\u000db\nc");
    assert_eq!(json.parse::<Value>().unwrap()["output"], text);
    assert!(!(json + &failed).contains(['\u{1b}', '\u{9b}', '\u{202e}', '\r']), "{failed}");
}

#[tokio::test]
async fn check_names_the_line_and_a_grant_takes_a_flag() {
    let tool = Provider::echo().await;
    let project = Project::with_tools(&tool, "").file("wipe.yaml", "nodes:\n  a: { tool: wipe }\n");

    for command in ["check", "run"] {
        let stderr = project.orkas(&format!("{command} wipe.yaml")).await.error_output();
        assert!(stderr.contains("wipe.yaml:2: nodes.a.tool") && stderr.contains("dangerous"), "{stderr}");
        project.orkas(&format!("{command} wipe.yaml --grant dangerous --tool echo")).await.error_output();
        assert!(tool.calls().is_empty());
        project.orkas(&format!("{command} wipe.yaml --grant dangerous")).await.printed();
    }
    assert_eq!(tool.calls().len(), 1);
    assert!(project.orkas("tools").await.printed().contains("dangerous"));
    assert!(project.orkas("schema").await.printed().contains("\"nodes\""));
}

#[tokio::test]
async fn commands_drive_a_daemon_with_a_token() {
    let tool = Provider::echo().await;
    let tokens = "tokens: [{ name: ops, token: 0123456789abcdef0, roles: [admin] }]";
    let project = Project::with_tools(&tool, tokens).file("asking.yaml", ASKING);
    let mut daemon = project.env("ORKAS_TOKEN", "0123456789abcdef0").serve().await;
    daemon.token = Some("0123456789abcdef0");
    let orkas = async |words: String| daemon.project.orkas(&words).await.printed();
    let id = orkas("start asking.yaml".into()).await;

    for (words, before, after) in [
        (format!("reject {id} ask --reason late"), "waiting", "failed"),
        (format!("retry {id}"), "failed", "waiting"),
        (format!("approve {id}"), "waiting", "succeeded"),
    ] {
        daemon.reaches(&id, before).await;
        orkas(words).await;
        daemon.reaches(&id, after).await;
    }
    let other = orkas("start asking.yaml".into()).await;
    orkas(format!("cancel {other}")).await;

    let listed = orkas("runs --status cancelled".into()).await;
    assert!(listed.contains(&other) && !listed.contains(&id), "{listed}");
    assert!(orkas(format!("show {id}")).await.ends_with("done"));
    assert!(orkas("audit".into()).await.contains("answered by ops"));
    assert!(orkas("tools".into()).await.contains("business_write"));
    let unsigned = binary::finish(daemon.project.command("runs").env_remove("ORKAS_TOKEN")).await;
    assert!(unsigned.error_output().contains("ORKAS_TOKEN"));
}

#[tokio::test]
async fn a_flag_answers_a_callback_for_one_item_or_for_all() {
    let flow = "nodes: { hook: { callback: true, map: [a, b] } }\noutput: '{{ nodes.hook.output | sum }}'";
    let project = Project::new("").file("hook.yaml", flow);

    assert_eq!(project.orkas("run hook.yaml --callback hook=1 --callback hook[1]=20").await.printed(), "21");
    let waiting = project.command("run hook.yaml --callback hook[0]=1").output().await.unwrap();
    assert_eq!(waiting.status.code(), Some(3));
    assert!(String::from_utf8(waiting.stderr).unwrap().contains("--callback 'hook[1]=JSON'"));
}

#[tokio::test]
async fn the_advice_to_resume_runs_as_written_whatever_flags_the_run_had() {
    let tool = Provider::echo().await;
    tool.script([Reply::error(400, "no")]);
    let project =
        Project::with_tools(&tool, "").file("wipe.yaml", "{nodes: {a: {tool: wipe}}, output: done}");
    std::fs::rename(project.path("orkas.yaml"), project.path("mine.yaml")).unwrap();

    let failed = project.orkas("run wipe.yaml --grant dangerous --config mine.yaml --data elsewhere").await;

    let advice = failed.error_output();
    assert_eq!(project.orkas(advice.trim_end().rsplit_once("orkas ").unwrap().1).await.printed(), "done");
}

#[tokio::test]
async fn the_audit_log_has_the_writes_of_a_killed_run_beside_the_daemons() {
    let tool = Provider::echo().await;
    tool.script([Reply::silence()]);
    let project = Project::with_tools(&tool, "").file("two.yaml", FLOW);
    let mut process =
        project.command("run two.yaml --input text=lost").stderr(Stdio::null()).spawn().unwrap();
    tool.has_had_calls(1).await;
    process.kill().await.unwrap();
    assert!(project.orkas("audit").await.printed().contains("called send (business_write)"));

    let daemon = project.serve().await;
    daemon.reaches(&daemon.begin(json!({"a": {"tool": "send"}})).await, "succeeded").await;
    let page = async |flags: String| -> Value {
        daemon.project.orkas(&format!("audit --json --limit 2{flags}")).await.printed().parse().unwrap()
    };
    let first = page(String::new()).await;
    let second = page(format!(" --before {}", first["next"])).await;

    assert_eq!(
        (&first["entries"][0]["type"], &first["entries"][1]["type"]),
        (&json!("ended"), &json!("started"))
    );
    assert_eq!((&second["entries"][0]["input"]["text"], &second["next"]), (&json!("lost"), &Value::Null));
}

#[tokio::test]
async fn the_gateways_variables_are_left_to_the_gateway() {
    let project = Project::new("").file("gateway.yaml", "providers: {}").file("asking.yaml", ASKING);
    let project = project.env("ORKAS_CONFIG", "gateway.yaml").env("ORKAS_DATA", "gateways");

    assert_eq!(project.orkas("run asking.yaml --approve ask").await.printed(), "done");
    assert!(!project.path("gateways").exists());
}

#[tokio::test]
async fn start_names_the_file_and_the_line_of_an_error() {
    let daemon = Project::new("").file("bad.yaml", "nodes:\n  a: { tool: nope }").serve().await;
    let stderr = daemon.project.orkas("start bad.yaml").await.error_output();
    assert!(stderr.contains("bad.yaml:2: nodes.a.tool"), "{stderr}");
}

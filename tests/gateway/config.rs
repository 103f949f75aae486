//! Starting up: where settings come from, and what an operator is told about an error.

use tempfile::TempDir;

use crate::harness::binary::{self, Exit};
use crate::harness::chat::hello;
use crate::harness::*;

const VALID: &str = "\
providers:
  local:
    base_url: http://127.0.0.1:1/v1
routes:
  - model: smart
    targets: [local/small]
    retry:
      backoff: 250ms
";

async fn check(text: &str) -> Exit {
    let folder = TempDir::new().unwrap();
    std::fs::write(folder.path().join("mine.yaml"), text).unwrap();
    let mut command = binary::command("orkas-gateway");
    binary::finish(command.args(["check", "--config", "mine.yaml"]).current_dir(&folder)).await
}

fn saved_on_windows(text: &str) -> String {
    format!("\u{feff}{}", text.replace('\n', "\r\n"))
}

#[tokio::test]
async fn a_valid_file_passes_however_it_was_saved() {
    for text in [VALID.into(), saved_on_windows(VALID)] {
        let exit = check(&text).await;
        assert!(exit.success, "{}", exit.stderr);
    }
}

#[tokio::test]
async fn an_error_names_its_file_and_line() {
    let mistakes = [
        ("backoff:", "backof:", 8, "backof"),
        ("250ms", "shortly", 8, "backoff"),
        ("backoff: 250ms", "max: 3x", 8, "expected a whole number"),
        ("local/small", "locl/small", 6, "locl"),
        ("http://127.0.0.1:1/v1", "not a url", 3, "base_url"),
        ("http://127.0.0.1:1/v1", "${NEVER_SET}", 3, "NEVER_SET"),
    ];
    for (right, wrong, line, named) in mistakes {
        let text = VALID.replace(right, wrong);
        for text in [saved_on_windows(&text), text] {
            let Exit { success, stderr, .. } = check(&text).await;
            assert!(!success, "{wrong} passed");
            assert!(
                stderr.contains(&format!("mine.yaml:{line}")) && stderr.contains(named),
                "{wrong}: {stderr}"
            );
        }
    }
}

#[tokio::test]
async fn a_flag_beats_a_variable_which_beats_the_file() {
    let provider = Provider::start().await;
    for winner in 0..3 {
        let (mut ports, admin) = (Vec::from([(); 3].map(|()| Port::reserve())), Port::reserve());
        let mut setup = Setup::to(&[&provider])
            .with(&format!("server: {{listen: '{}'}}", ports[0]))
            .flag("--admin", &admin);
        if winner >= 1 {
            setup = setup.env("ORKAS_LISTEN", ports[1].to_string());
        }
        if winner == 2 {
            setup = setup.flag("--listen", &ports[2]);
        }

        setup.start_on(ports.remove(winner), admin).await.chat(hello()).await.ok();
    }
}

#[tokio::test]
async fn the_upstream_comes_from_our_variable_and_never_from_openai_base_url() {
    let (ours, theirs) = (Provider::start().await, Provider::start().await);
    let gateway = Setup::yaml("").env("ORKAS_UPSTREAM", &ours.url).env("OPENAI_BASE_URL", &theirs.url);

    gateway.start().await.chat(hello()).await.ok();

    assert_eq!((ours.calls().len(), theirs.calls().len()), (1, 0));
}

#[tokio::test]
async fn a_built_in_profile_is_taken_by_name() {
    let (provider, folder) = (Provider::start().await, TempDir::new().unwrap());
    let (listen, admin) = (Port::reserve(), Port::reserve());
    let mut serve = binary::command("orkas-gateway");
    serve.args(["serve", "--upstream", &provider.url, "--profile", "classic"]).current_dir(&folder);
    serve.stdout(std::process::Stdio::null()).stderr(std::process::Stdio::null());
    let _gateway =
        serve.args(["--listen", &listen.to_string(), "--admin", &admin.to_string()]).spawn().unwrap();
    let is_ready =
        async || Request::get(&format!("http://{admin}/readyz")).status().await == Some(StatusCode::OK);
    eventually("the gateway is ready", is_ready).await;

    let call = Request::get(&format!("http://{listen}/v1/chat/completions"));
    let answer = call.sending("POST", crate::harness::chat::agent_history(150).to_string()).await.ok();

    assert!(answer.number("x-orkas-tokens-sent") < answer.number("x-orkas-tokens-in"));
    let mut check = binary::command("orkas-gateway");
    check.args(["check", "--upstream", &provider.url, "--profile", "codign"]);
    assert!(binary::finish(&mut check).await.error_output().contains("default, coding, classic"));
}

#[tokio::test]
async fn a_busy_port_is_one_line_and_a_failure() {
    let (provider, free, folder) = (Provider::start().await, Port::reserve(), TempDir::new().unwrap());
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = taken.local_addr().unwrap().to_string();

    for (busy, other) in [("--listen", "--admin"), ("--admin", "--listen")] {
        let mut serve = binary::command("orkas-gateway");
        serve.args(["serve", "--upstream", &provider.url, busy, &taken, other, &free.to_string()]);
        let Exit { success, stdout, stderr } = binary::finish(serve.current_dir(&folder)).await;

        assert!(!success);
        assert!(stderr.lines().count() == 1 && stderr.contains(&taken), "{stderr}");
        assert_eq!(stdout, "");
    }
}

#[tokio::test]
async fn a_call_that_arrives_during_a_slow_start_is_answered() {
    let (provider, listen, admin) = (Provider::start().await, Port::reserve(), Port::reserve());
    let redis = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let state = format!("state: {{redis: 'redis://{}'}}", redis.local_addr().unwrap());
    let setup = Setup::to(&[&provider]).with(&state).flag("--listen", &listen).flag("--admin", &admin);
    let [call, probe] = [&listen, &admin].map(|port| Request::get(&format!("http://{port}/healthz")));

    let early = async {
        // The start waits for its keys from this Redis, which says nothing.
        let _silent = in_time("a call to Redis", redis.accept()).await.unwrap();
        tokio::join!(call.status(), probe.status())
    };
    let (_gateway, (call, probe)) = tokio::join!(setup.start_on(listen, admin), early);

    assert!(call.is_some(), "the clients' port refused a connection");
    assert_eq!(probe, Some(StatusCode::OK));
}

#[tokio::test]
async fn what_would_stop_a_start_fails_the_check_and_the_reload() {
    let provider = Provider::start().await;
    let gateway = Setup::to(&[&provider]).start().await;
    for (server, cause) in [
        ("tls: {certificate: no.pem, key: no.pem}", "server.tls.certificate: cannot read"),
        ("threads: 100000", "server.threads: must be at most"),
        ("admin_token: short", "at least 16 characters"),
    ] {
        gateway.reload(Setup::to(&[&provider]).with(&format!("server: {{{server}}}"))).await;

        gateway.shows(r#"orkas_last_reload_successful{file="config"} 0"#).await;
        assert!(gateway.run("check").await.error_output().contains(cause), "{server}");
    }
    for (variable, value, cause) in [
        ("ORKAS_ADMIN", "127.0.0.1:6740", "give each a port"),
        ("ORKAS_ADMIN_TOKEN", "short", "at least 16 characters"),
        ("ORKAS_LOG", "warning", "ORKAS_LOG"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "127.0.0.1:4318", "must start with http"),
    ] {
        let mut check = binary::command("orkas-gateway");
        check.args(["check", "--upstream", &provider.url]).env(variable, value);
        assert!(binary::finish(&mut check).await.error_output().contains(cause), "{variable}");
    }
}

#[tokio::test]
async fn a_route_that_no_call_can_reach_is_pointed_out() {
    let routes = ["a", "b*", "a", "bc", "c"].map(|model| format!("{{model: '{model}', targets: [p]}}"));
    let text = format!("providers: {{p: {{preset: vllm}}}}\nroutes: [{}]", routes.join(", "));

    let printed = check(&text).await.printed();

    let routes = printed.lines().filter(|line| line.contains(" -> "));
    let unused: Vec<_> = routes.map(|line| line.contains("never used")).collect();
    assert_eq!(unused, [false, false, true, true, false], "{printed}");
}

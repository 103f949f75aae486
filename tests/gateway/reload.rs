//! A new configuration takes over without an outage, and a bad one never does.

use std::fs;
use std::os::unix::fs::symlink;

use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::harness::chat::{GREETING, agent_history, finish, hello, streamed, words};
use crate::harness::{Gate, Provider, Reply, Setup};

const KEYS: &str = "keys: [{name: a, key: sk-a}, {name: b, key: sk-b, limits: {requests_per_minute: 1}}]";
const IS_GOOD: &str = r#"orkas_last_reload_successful{file="config"} 1"#;
const IS_REFUSED: &str = r#"orkas_last_reload_successful{file="config"} 0"#;

#[tokio::test]
async fn streams_limits_and_usage_outlive_a_reload() {
    let (old, new, rest) = (Provider::start().await, Provider::start().await, Gate::default());
    old.script([Reply::stream().event(words("one ")).wait(&rest).event(words("two")).event(finish("stop"))]);
    let gateway = Setup::to(&[&old]).with(KEYS).start().await;
    let stream = gateway.chat(streamed(hello())).key("sk-a").open().await;
    gateway.chat(hello()).key("sk-b").await.ok();

    gateway.reload(Setup::to(&[&new]).with(KEYS)).await;

    gateway.chat(hello()).key("sk-a").await.ok();
    assert_eq!(new.calls().len(), 1);
    gateway.chat(hello()).key("sk-b").await.refused(429, "rate_limit_exceeded");
    rest.open();
    assert_eq!(stream.finish().await.said(), "one two");
    assert_eq!(gateway.usage("", 3).await["requests"], 3);
}

#[tokio::test]
async fn a_valid_key_is_served_all_through_reloads_that_replace_its_team() {
    let provider = Provider::start().await;
    let setup = |team: u32| {
        let teams = format!("teams: [{{name: t{team}, budget: {{tokens: 100000000}}}}]");
        Setup::to(&[&provider]).with(&teams).with(&format!("keys: [{{name: a, key: sk-a, team: t{team}}}]"))
    };
    let (gateway, body) = (setup(0).start().await, hello().to_string());
    let (mut upload, mut reply) = (gateway.connect().await, [0; 12]);
    let head = format!("authorization: Bearer sk-a\r\nhost: localhost\r\ncontent-length: {}", body.len());
    upload
        .write_all(format!("POST /v1/chat/completions HTTP/1.1\r\n{head}\r\n\r\n").as_bytes())
        .await
        .unwrap();
    gateway.shows("orkas_requests_in_flight 1").await;

    for team in 1..20 {
        let calls = [(); 8].map(|()| gateway.chat(hello()).key("sk-a").spawn());
        gateway.reload(setup(team)).await;
        for call in calls {
            call.await.unwrap().ok();
        }
    }

    gateway.shows(IS_GOOD).await;
    upload.write_all(body.as_bytes()).await.unwrap();
    upload.read_exact(&mut reply).await.unwrap();
    assert_eq!(str::from_utf8(&reply), Ok("HTTP/1.1 200"));
}

#[tokio::test]
async fn an_open_breaker_outlives_a_reload() {
    let (failing, spare) = (Provider::start().await, Provider::start().await);
    let setup = || {
        Setup::to(&[&failing, &spare]).route("breaker: {failures: 1, cooldown: 1h}").route("retry: {max: 0}")
    };
    failing.always(Reply::error(503, "overloaded"));
    let gateway = setup().start().await;
    gateway.chat(hello()).await.ok();

    gateway.reload(setup().route("timeouts: {idle: 1m}")).await;

    gateway.chat(hello()).await.ok();
    assert_eq!((failing.calls().len(), spare.calls().len()), (1, 2));
}

#[tokio::test]
async fn a_reloaded_policy_compresses_as_a_fresh_gateway_would() {
    let provider = Provider::start().await;
    let setup = |stages: &str| {
        Setup::to(&[&provider]).route(&format!("context: {{budget: 3000, stages: [{stages}]}}"))
    };
    let (reloaded, fresh) = (setup("condense, summarize, drop").start().await, setup("drop").start().await);
    reloaded.chat(agent_history(20)).await.ok();

    reloaded.reload(setup("drop")).await;

    reloaded.chat(agent_history(21)).await.ok();
    fresh.chat(agent_history(21)).await.ok();
    assert_eq!(provider.calls()[1].body, provider.calls()[2].body);
}

#[tokio::test]
async fn a_bad_file_leaves_the_old_one_serving_and_is_reported_until_it_is_fixed() {
    let provider = Provider::start().await;
    let gateway = Setup::to(&[&provider]).start().await;
    gateway.shows(IS_GOOD).await;

    for bad in [Setup::yaml("routes: ["), Setup::yaml(""), Setup::to(&[&provider]).route("retyr: {}")] {
        gateway.reload(bad).await;
        gateway.shows(IS_REFUSED).await;
        assert_eq!(gateway.chat(hello()).await.ok().said(), GREETING);
    }
    gateway.logs("unknown field `retyr`").await;

    gateway.write_config(Setup::to(&[&provider]));
    gateway.shows(IS_GOOD).await;
}

#[tokio::test]
async fn a_config_maps_symlink_swap_needs_no_signal() {
    let (old, new, volume) = (Provider::start().await, Provider::start().await, TempDir::new().unwrap());
    let at = |name: &str| volume.path().join(name);
    for (folder, provider) in [("..one", &old), ("..two", &new)] {
        let yaml = format!(
            "providers: {{p: {{base_url: '{}'}}}}\nroutes: [{{model: '*', targets: [p]}}]\n",
            provider.url
        );
        fs::create_dir(at(folder)).unwrap();
        fs::write(at(folder).join("gateway.yaml"), yaml).unwrap();
    }
    symlink("..one", at("..data")).unwrap();
    symlink("..data/gateway.yaml", at("gateway.yaml")).unwrap();
    let gateway = Setup::yaml("").flag("--config", at("gateway.yaml").display()).start().await;

    symlink("..two", at("..next")).unwrap();
    fs::rename(at("..next"), at("..data")).unwrap();
    fs::remove_dir_all(at("..one")).unwrap();

    gateway.shows(r#"orkas_reloads_total{file="config",outcome="applied"} 1"#).await;
    gateway.chat(hello()).await.ok();
    assert_eq!((old.calls().len(), new.calls().len()), (0, 1));
}

#[tokio::test]
async fn a_reload_revokes_a_key_but_never_opens_the_gateway() {
    let provider = Provider::start().await;
    let gateway = Setup::to(&[&provider]).with(KEYS).start().await;

    gateway.reload(Setup::to(&[&provider]).with("keys: [{name: a, key: sk-a}]")).await;
    gateway.chat(hello()).key("sk-b").await.refused(401, "invalid_api_key");

    gateway.reload(Setup::to(&[&provider])).await;
    gateway.shows(IS_REFUSED).await;
    gateway.chat(hello()).await.refused(401, "invalid_api_key");
}

#[tokio::test]
async fn a_setting_that_needs_a_restart_shows_and_the_rest_applies() {
    let provider = Provider::start().await;
    let gateway = Setup::to(&[&provider]).start().await;

    // A flag beats `listen`, so that has not changed.
    let server = "server: {threads: 1, listen: '127.0.0.1:1', max_body_bytes: 10}";
    gateway.reload(Setup::to(&[&provider]).with(server)).await;

    gateway.shows("orkas_settings_awaiting_restart 1").await;
    gateway.chat(hello()).await.refused(413, "request_too_large");
}

#[tokio::test]
async fn sighup_does_not_stop_a_gateway_with_no_file() {
    let provider = Provider::start().await;
    let gateway = Setup::yaml("").flag("--upstream", &provider.url).start().await;
    gateway.signal("HUP").await;
    gateway.chat(hello()).await.ok();
    gateway.stop().await;
}

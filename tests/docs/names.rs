//! Headers, variables, error codes and metrics.

use std::collections::BTreeMap;
use std::fs;

use super::manual::{Names, Page, assert_none, assert_same, find, in_pages, in_sources, pages};
use crate::harness::binary::workspace;
use crate::harness::chat::hello;
use crate::harness::orchestrator::Project;
use crate::harness::{Provider, Setup, json};

const PROGRAMS: [&str; 5] =
    ["gateway/src", "gateway/core/src", "orchestrator/src", "orchestrator/core/src", "shared/src"];
const HEADER: &str = "(x-orkas-[a-z-]*[a-z])";

fn api_page() -> Page {
    Page::read(&workspace().join("docs/api.md"))
}

#[test]
fn the_table_of_headers_is_complete_and_no_page_names_another() {
    let in_code = in_sources(&format!("\"{HEADER}\""), &PROGRAMS);
    assert_same(&in_code, &find(&format!(r"(?m)^\| `{HEADER}`"), &api_page().prose));
    assert_same(&in_code, &in_pages(HEADER));
}

#[test]
fn the_table_of_the_gateways_errors_is_complete() {
    let source = fs::read_to_string(workspace().join("gateway/core/src/error.rs")).unwrap();
    let documented = find(r"\| \d{3} \| `(\w+)`", &api_page().prose);
    assert_same(&find(r#"\(StatusCode::\w+, "(\w+)"\)"#, &source), &documented);
}

#[test]
fn every_variable_is_documented_and_no_other() {
    let mut documented = in_pages(r"\b(ORKAS_[A-Z_]*[A-Z])\b");
    // That page makes these up for an agent's own configuration.
    for made_up in find(r#""(ORKAS_\w+)""#, &Page::read(&workspace().join("docs/clients.md")).text) {
        documented.remove(&made_up);
    }
    assert_same(&in_sources(r#""(ORKAS_[A-Z_]+)""#, &PROGRAMS), &documented);
}

/// The labels of each metric that has a row in a table.
fn documented_metrics() -> BTreeMap<String, Names> {
    let mut metrics = BTreeMap::new();
    for page in pages() {
        for (_, cells) in page.rows().into_iter().filter(|(heading, _)| *heading == "Metric") {
            let labels = find(r"`(\w+)`", cells[1]);
            metrics.extend(find(r"`(\w+)`", cells[0]).into_iter().map(|name| (name, labels.clone())));
        }
    }
    metrics
}

#[test]
fn every_metric_has_a_row_and_no_page_names_another() {
    let in_code = in_sources(r#""(orkas_[a-z_]+)""#, &PROGRAMS);
    assert_same(&in_code, &documented_metrics().into_keys().collect());
    assert_same(&in_code, &in_pages(r"`(orkas_[a-z_]+)[`{]"));
}

#[tokio::test]
async fn served_metrics_have_the_labels_of_their_rows() {
    let provider = Provider::start().await;
    let gateway = Setup::to(&[&provider]).start().await;
    gateway.chat(hello()).await.ok();
    let daemon = Project::new("").gateway(&gateway).serve().await;
    let run = daemon.begin(json!({"ask": {"model": "gpt-4o", "prompt": "Hi"}})).await;
    daemon.reaches(&run, "succeeded").await;

    let served = gateway.admin("/metrics").await.text() + &daemon.get("/metrics").await.text();

    let documented = documented_metrics();
    let series = find(r"(?m)^(orkas_\S+) ", &served);
    assert!(series.iter().any(|series| series.starts_with("orkas_tokens_total{")), "{served}");
    let differs = |series: &&String| {
        let name = series.split('{').next().unwrap();
        let is_histogram_part = name.ends_with("_bucket") || name.ends_with("_sum");
        !is_histogram_part
            && documented.get(name.trim_end_matches("_count")) != Some(&find(r#"(\w+)=""#, series))
    };
    assert_none("labels differ", series.iter().filter(differs));
}

//! The console shows and answers runs, whichever engine has them.

use super::called;
use crate::harness::backends::Backends;
use crate::harness::chat::calling;
use crate::harness::orchestrator::Project;
use crate::harness::*;
use crate::orchestrator::console::browse;

on_both!(
    runs_are_followed_answered_retried_and_cancelled_by_keyboard,
    a_goals_plans_are_approved_and_its_uncertain_write_is_settled,
);

async fn runs_are_followed_answered_retried_and_cancelled_by_keyboard(backends: Backends) {
    let (model, tool) = (Provider::start().await, Provider::echo().await);
    let gateway = Setup::to(&[&model]).start().await;
    let mut orkas = backends.serve(|| Project::with_tools(&tool, "").gateway(&gateway)).await;
    orkas.add_replica().await;
    browse(&orkas, "runs.mjs").await;
}

async fn a_goals_plans_are_approved_and_its_uncertain_write_is_settled(backends: Backends) {
    let (model, tool) = (Provider::start().await, Provider::echo().await);
    let gateway = Setup::to(&[&model]).start().await;
    let pay = json!({"tool": "pay", "args": {"name": "<img src=\"x\" id=\"injected\">"}});
    let first = json!({"refund": pay, "check": {"needs": ["refund"], "tool": "look"}});
    let second = json!({"receipt": {"needs": ["refund"], "value": "{{ nodes.refund.output.ticket }}"}});
    model.script(
        [(first, "{{ nodes.check.output }}"), (second, "{{ nodes.receipt.output }}")]
            .map(|(nodes, output)| calling(&[("submit_plan", json!({"nodes": nodes, "output": output}))])),
    );
    let cut_short = || Reply::new(200, "application/json").send("{").die();
    tool.script([cut_short(), cut_short(), Reply::error(400, "no")]);
    let http = json!({"url": tool.url});
    let tools =
        json!({"pay": {"http": http, "idempotent": false}, "look": {"http": http, "domain": "read_only"}});
    let config = format!("planner: {{model: gpt-4o}}\ntools: {tools}");
    let mut orkas = backends.serve(|| Project::new(&config).gateway(&gateway)).await;
    orkas.add_replica().await;

    browse(&orkas, "goal.mjs").await;

    let payments = called(&tool).into_iter().filter(|name| !name.is_empty());
    assert_eq!(payments.count(), 2);
}

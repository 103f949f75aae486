//! The chart's orchestrator: alone with a volume, or many on shared back ends.

use super::install::assert_selects;
use super::pod::Pod;
use crate::harness::kubernetes::Tools;
use crate::harness::*;

const TOKEN: &str = "1234567890123456";
const ENABLED: &str = "--set orchestrator.enabled=true,orchestrator.existingSecrets={orkas-orchestrator}
    --set-json orchestrator.config.tokens=[{\"name\":\"ci\",\"token\":\"${ORKAS_TOKEN}\",\"roles\":[\"admin\"]}]";
const SCALED: &str = "-f charts/examples/scaled/values.yaml";

pub async fn alone_with_a_volume(tools: &Tools) {
    let secret = format!("create secret generic orkas-orchestrator --from-literal=ORKAS_TOKEN={TOKEN}");
    tools.kubectl(&secret).await.printed();
    let flow = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&flow, "name: ask\nnodes: {ask: {approval: '{{ 6 * 7 }}?'}}").unwrap();
    let flows = format!("--set-file orchestrator.flows.ask\\.yaml={}", flow.path().display());
    tools.helm(&format!("install one charts/orkas {ENABLED} {flows}")).await.printed();

    let pod = Pod::of(tools, "one-orkas-orchestrator").await;
    let mut daemon = pod.serve().await;
    daemon.get("/v1/runs").await.refused(401, "invalid_token");
    let run = daemon.project.orkas("start ask").await.printed();
    daemon.token = Some(TOKEN);
    daemon.reaches(&run, "waiting").await;
    drop(daemon);
    assert!(pod.serve().await.project.orkas(&format!("show {run}")).await.printed().contains("42?"));

    assert_eq!(pod.port_behind("one-orkas-orchestrator").await, 6742);
    let file = tools.get("configmap one-orkas-orchestrator").await["data"]["orkas.yaml"].take();
    assert!(file.as_str().unwrap().contains("http://one-orkas-gateway.default.svc:6740/v1"), "{file}");
    let deployment = async || tools.get("deployment one-orkas-orchestrator").await["spec"].take();
    let before = deployment().await;
    assert_eq!(before["strategy"]["type"], "Recreate");
    tools
        .helm("upgrade one charts/orkas --reuse-values --set orchestrator.config.gateway.key=k")
        .await
        .printed();
    assert_eq!(deployment().await["template"], before["template"], "the daemon reloads its key");
    let upgrade =
        "upgrade one charts/orkas --reuse-values --set orchestrator.config.memory.short_term.ttl=1h";
    tools.helm(upgrade).await.printed();
    assert_ne!(deployment().await["template"], before["template"], "this setting takes a restart");
    tools.helm("uninstall one").await.printed();
    let claim = pod.spec["volumes"][1]["persistentVolumeClaim"]["claimName"].as_str().unwrap();
    assert_eq!(tools.get(&format!("pvc {claim}")).await["metadata"]["deletionTimestamp"], Value::Null);
}

/// The conformance suite serves with such a file. Here `orkas check` reads it.
pub async fn many_on_shared_back_ends(tools: &Tools) {
    let nowhere = Port::reserve();
    let secret = format!(
        "create secret generic scaled --from-literal=ORKAS_TOKEN={TOKEN}
         --from-literal=POSTGRES_URL=postgres://orkas@{nowhere}/orkas --from-literal=REDIS_URL=redis://{nowhere}"
    );
    tools.kubectl(&secret).await.printed();
    let monitoring = "orchestrator.monitoring";
    let install = format!(
        "install many charts/orkas {SCALED} --set orchestrator.existingSecrets={{scaled}}
         --set {monitoring}.dashboards.enabled=true,{monitoring}.serviceMonitor.enabled=true
         --set {monitoring}.serviceMonitor.token.name=scaled,{monitoring}.serviceMonitor.token.key=ORKAS_TOKEN"
    );
    tools.helm(&install).await.printed();

    let pod = Pod::of(tools, "many-orkas-orchestrator").await;
    pod.project().await.orkas("check").await.printed();
    assert_eq!(pod.spec["volumes"][1], json!({"name": "data", "emptyDir": {}}));
    let get = async |kind: &str| tools.get(&format!("{kind} many-orkas-orchestrator")).await;
    let (deployment, service, monitor) =
        (get("deployment").await, get("service").await, get("servicemonitor").await);
    assert_eq!(deployment["spec"]["replicas"], 3);
    assert_selects(&service["spec"]["selector"], &deployment["spec"]["template"]);
    assert_selects(&get("pdb").await["spec"]["selector"]["matchLabels"], &deployment["spec"]["template"]);
    assert_selects(&monitor["spec"]["selector"]["matchLabels"], &service);
    assert_eq!(monitor["spec"]["endpoints"][0]["port"], service["spec"]["ports"][0]["name"]);
    let dashboards = tools.get("configmap many-orkas-orchestrator-dashboards").await;
    assert!(dashboards["data"]["orkas-orchestrator.json"].as_str().unwrap().contains("{{flow}}"));
}

#[tokio::test]
async fn values_that_cannot_work_are_refused_with_their_cause() {
    let tools = Tools::without_cluster();
    tools.helm(&format!("lint --strict charts/orkas {SCALED}")).await.printed();
    for (base, value, cause) in [
        ("", "enabled=true", "needs `tokens`"),
        (ENABLED, "replicas=2", "memory.postgres, memory.short_term.redis, runs.store on S3, runs.temporal"),
        (SCALED, "config.memory.postgres=", "config: memory.postgres;"),
        (SCALED, "config.runs.store=/var/lib/orkas/runs", "config: runs.store on S3;"),
        (ENABLED, "config.server.data=/x", "use orchestrator.persistence"),
        (ENABLED, "port=1,gateway.mode=sidecar", "orchestrator.config.gateway.url"),
        (ENABLED, "monitoring.serviceMonitor.enabled=true", "a viewer's token"),
        (ENABLED, "flows.ask=text", "ask"),
        (ENABLED, "replicaCount=2", "replicaCount"),
    ] {
        let words = format!("template charts/orkas {base} --set orchestrator.{value}");
        let error_output = tools.helm(&words).await.error_output();
        assert!(error_output.contains(cause), "{value}: {error_output}");
    }
}

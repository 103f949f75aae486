//! Installs the chart into a real API server, and runs its programs as they were installed.

use tempfile::TempDir;
use tokio::process::Command;

use super::orchestrator;
use super::pod::Pod;
use crate::harness::chat::hello;
use crate::harness::kubernetes::{Cluster, Tools};
use crate::harness::redis::{Access, Redis};
use crate::harness::*;

/// All digits, which YAML would take for a number.
const REDIS_PASSWORD: &str = "12345678";
const ADMIN_TOKEN: &str = "an-admin-token-of-some-length";
const MONITORING: [&str; 3] = ["serviceMonitor", "alerts", "dashboards"];

/// One test, since an API server takes seconds to start.
#[tokio::test]
async fn each_way_to_install_gives_programs_that_serve() {
    let cluster = Cluster::start().await;
    let tools = &cluster.tools;
    tools.kubectl("label namespace default pod-security.kubernetes.io/enforce=restricted").await.printed();
    let secrets = format!(
        "create secret generic orkas --from-literal=OPENAI_API_KEY=sk-provider
         --from-literal=REDIS_PASSWORD={REDIS_PASSWORD} --from-literal=ORKAS_ADMIN_TOKEN={ADMIN_TOKEN}"
    );
    tools.kubectl(&secrets).await.printed();
    for kind in ["ServiceMonitor", "PodMonitor", "PrometheusRule"] {
        tools.create("", definition_of(kind)).await.printed();
    }
    tools.kubectl("wait --for=condition=Established crd --all").await.printed();

    alone_with_a_volume_and_tls(tools).await;
    shared_through_redis(tools).await;
    as_a_sidecar(tools).await;
    orchestrator::alone_with_a_volume(tools).await;
    orchestrator::many_on_shared_back_ends(tools).await;
}

async fn alone_with_a_volume_and_tls(tools: &Tools) {
    let (files, (ports, port_values)) = (Authority::generate().server_files(), ports("gateway"));
    let files = files.path().display();
    let secret = format!("create secret tls front --cert={files}/certificate.pem --key={files}/key.pem");
    tools.kubectl(&secret).await.printed();
    let install = format!("install alone charts/orkas {port_values} --set gateway.tls.existingSecret=front");
    tools.helm(&install).await.printed();

    let (pod, address) = (Pod::of(tools, "alone-orkas-gateway").await, ports[0].address);
    let _gateway = pod.start(ports).await;
    pod.exec("keys create ann").await;

    let ask = format!(
        "import http.client, ssl
server = http.client.HTTPSConnection('{address}', context=ssl.create_default_context(cafile='{files}/authority.pem'))
server.request('GET', '/nowhere')
print(server.getresponse().status)"
    );
    assert_eq!(binary::finish(Command::new("python3").args(["-c", &ask])).await.printed(), "404");
    assert_eq!(tools.get("deployment alone-orkas-gateway").await["spec"]["strategy"]["type"], "Recreate");
    tools.helm("uninstall alone").await.printed();
    let claim = pod.spec["volumes"][1]["persistentVolumeClaim"]["claimName"].as_str().unwrap();
    assert_eq!(tools.get(&format!("pvc {claim}")).await["metadata"]["deletionTimestamp"], Value::Null);
}

async fn shared_through_redis(tools: &Tools) {
    let (old, new, (ports, port_values)) =
        (Provider::start().await, Provider::start().await, ports("gateway"));
    let redis = Redis::with(&Access { password: Some(REDIS_PASSWORD), tls: None });
    tools.kubectl("apply --warnings-as-errors -f charts/examples/shared/redis.yaml").await.printed();
    let install = format!(
        "install orkas charts/orkas -f charts/examples/shared/values.yaml {port_values} {}
         --set gateway.config.state.redis={} --set gateway.config.providers.openai.base_url={}
         --set gateway.config.state.timeout=10s",
        monitoring("gateway"),
        redis.url(),
        old.url
    );
    tools.helm(&install).await.printed();

    let pod = Pod::of(tools, "orkas-gateway").await;
    let behind = [pod.port_behind("orkas-gateway").await, pod.port_behind("orkas-gateway-admin").await];
    assert_eq!(behind, ports.each_ref().map(|port| port.address.port()));
    let gateway = pod.start(ports).await;
    gateway.chat(hello()).await.refused(401, "invalid_api_key");
    let issued: Value =
        serde_json::from_str(&pod.exec("keys create ann --team research --format json").await).unwrap();
    let key = issued["key"].as_str().unwrap();
    gateway.chat(hello()).key(key).await.ok();
    assert_eq!(old.last_call().header("authorization"), Some("Bearer sk-provider"));
    gateway.admin("/usage").key(ADMIN_TOKEN).await.ok();

    assert_eq!(tools.get("hpa orkas-gateway").await["spec"]["scaleTargetRef"]["name"], "orkas-gateway");
    let template = async || tools.get("deployment orkas-gateway").await["spec"]["template"].take();
    let (before, admin) = (template().await, tools.get("service orkas-gateway-admin").await);
    let monitor = tools.get("servicemonitor orkas-gateway").await["spec"].take();
    assert_selects(&tools.get("pdb orkas-gateway").await["spec"]["selector"]["matchLabels"], &before);
    assert_selects(&admin["spec"]["selector"], &before);
    assert_selects(&monitor["selector"]["matchLabels"], &admin);
    assert_eq!(monitor["endpoints"][0]["port"], admin["spec"]["ports"][0]["name"]);
    let rules = tools.get("prometheusrule orkas-gateway").await;
    let job = &monitor["endpoints"][0]["relabelings"][0]["replacement"];
    for rule in rules["spec"]["groups"][0]["rules"].as_array().unwrap() {
        assert!(rule["expr"].as_str().unwrap().contains(&format!("job={job}")), "{rule}");
    }
    let dashboards = tools.get("configmap orkas-gateway-dashboards").await;
    assert!(dashboards["data"]["orkas-gateway-spend.json"].as_str().unwrap().contains("{{target}}"));

    let upgrade = "upgrade orkas charts/orkas --reuse-values --set gateway.config";
    tools.helm(&format!("{upgrade}.providers.openai.base_url={}", new.url)).await.printed();
    assert_eq!(template().await, before, "a change that reloads must not replace the pods");
    pod.mount().await;
    eventually("the upgrade is served", async || {
        gateway.chat(hello()).key(key).await.ok();
        !new.calls().is_empty()
    })
    .await;
    tools.helm(&format!("{upgrade}.state.prefix=other")).await.printed();
    assert_ne!(template().await, before);
}

async fn as_a_sidecar(tools: &Tools) {
    let (provider, (ports, port_values)) = (Provider::start().await, ports("orkas.gateway"));
    let (_folder, chart) = sidecar_example(tools).await;
    let install = format!(
        "install agent {chart} {port_values} {} --set orkas.gateway.config.providers.openai.base_url={}",
        monitoring("orkas.gateway"),
        provider.url
    );
    let error_output = tools.helm(&format!("{install} --set replicas=2")).await.error_output();
    assert!(error_output.contains("gateway.config.state.redis"), "{error_output}");
    tools.helm(&install).await.printed();

    let pod = Pod::of(tools, "agent").await;
    let _gateway = pod.start(ports).await;

    let base_url = pod.spec["containers"][0]["env"][0]["value"].as_str().unwrap();
    Request::post(&format!("{base_url}/chat/completions"), hello().to_string()).key("unused").await.ok();
    assert_eq!(provider.last_call().header("authorization"), Some("Bearer sk-provider"));
    assert_eq!(pod.spec["initContainers"][0]["restartPolicy"], "Always");
    let monitor = tools.get("podmonitor agent-orkas-gateway").await["spec"].take();
    assert_selects(
        &monitor["selector"]["matchLabels"],
        &tools.get("deployment agent").await["spec"]["template"],
    );
    assert_eq!(monitor["podMetricsEndpoints"][0]["port"], pod.spec["initContainers"][0]["ports"][0]["name"]);
}

#[tokio::test]
async fn values_that_cannot_work_are_refused_with_their_cause() {
    let tools = Tools::without_cluster();
    tools.helm("lint --strict charts/orkas").await.printed();
    for (value, cause) in [
        ("replicas=2", "gateway.config.state.redis"),
        ("autoscaling.enabled=true", "gateway.config.state.redis"),
        ("replicaCount=2", "replicaCount"),
        ("ports.admin=99999", "/gateway/ports/admin"),
        ("ports.admin=6740", "must differ"),
        ("autoscaling.enabled=true,gateway.config.state.redis=r,gateway.resources=null", "requests.cpu"),
        ("config.server.listen=:1", "use gateway.ports"),
        ("config.providers.a.base_url=x", "both `providers` and `routes`"),
    ] {
        let error_output =
            tools.helm(&format!("template charts/orkas --set gateway.{value}")).await.error_output();
        assert!(error_output.contains(cause), "{value}: {error_output}");
    }
}

/// A copy, since fetching a dependency writes into the chart.
async fn sidecar_example(tools: &Tools) -> (TempDir, String) {
    let folder = TempDir::new().unwrap();
    let mut copy = Command::new("cp");
    binary::finish(copy.arg("-R").arg(binary::workspace().join("charts")).arg(folder.path())).await.printed();
    let chart = format!("{}/charts/examples/sidecar", folder.path().display());
    tools.helm(&format!("dependency update {chart}")).await.printed();
    (folder, chart)
}

fn ports(under: &str) -> ([Port; 2], String) {
    let ports = [Port::reserve(), Port::reserve()];
    let [clients, admin] = ports.each_ref().map(|port| port.address.port());
    (ports, format!("--set {under}.ports.clients={clients},{under}.ports.admin={admin}"))
}

fn monitoring(under: &str) -> String {
    MONITORING.map(|part| format!("--set {under}.monitoring.{part}.enabled=true")).join(" ")
}

#[track_caller]
pub fn assert_selects(selector: &Value, object: &Value) {
    for (label, value) in selector.as_object().unwrap() {
        assert_eq!(object["metadata"]["labels"][label], *value, "{label}");
    }
}

/// Stands in for one of the Prometheus Operator's definitions, and checks no field.
fn definition_of(kind: &str) -> Value {
    let (plural, group) = (format!("{}s", kind.to_lowercase()), "monitoring.coreos.com");
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    })
}

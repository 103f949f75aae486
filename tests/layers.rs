//! In each crate, top-level modules import each other one way only. `ARCHITECTURE.md` describes the layers.

use std::collections::BTreeSet;
use std::fs;

use regex::Regex;

use crate::docs::manual::{assert_none, files, find};
use crate::harness::binary::workspace;

#[test]
fn the_gateways_core_imports_only_downward() {
    let layers = [
        "config",
        "route",
        "context failover key translate",
        "protocol",
        "pricing provider",
        "budget",
        "catalogue json",
        "error fingerprint settings sse usage",
    ];
    check("gateway/core", &layers, &[]);
}

#[test]
fn the_gateway_imports_only_downward() {
    let layers = [
        "cli",
        "replay server",
        "api loader",
        "pipeline",
        "gateway",
        "calibration holdout keys memory ownership quota summaries telemetry",
        "forecast rollout statement upstream",
        "offload print usage",
        "overload state",
        "workers",
    ];
    check("gateway", &layers, &[]);
}

#[test]
fn the_shared_crate_imports_only_downward() {
    check(
        "shared",
        &["reload", "config headers loopback redis retry_after sqlite telemetry terminal tokens"],
        &[],
    );
}

#[test]
fn the_orchestrators_core_imports_only_downward() {
    check("orchestrator/core", &["scheduler", "flow", "run", "error number"], &[]);
}

#[test]
fn the_orchestrator_imports_only_downward_and_its_fronts_use_no_engine() {
    let layers = [
        "cli",
        "api eval",
        "console",
        "service",
        "report",
        "engine",
        "effect",
        "config",
        "memory tool",
        "gateway",
        "access clock enum_name erasure id in_flight location sqlite",
        "error",
    ];
    check("orchestrator", &layers, &[("api cli console eval", "effect engine location report sqlite")]);
}

/// `layers` lists a crate's top-level modules from the highest layer down, and a module may import only from
/// layers below its own. In each pair of `forbidden`, none of the first modules may import one of the second.
fn check(folder: &str, layers: &[&str], forbidden: &[(&str, &str)]) {
    let has = |list: &str, module: &str| list.split(' ').any(|listed| listed == module);
    let layer_of = |module: &str| layers.iter().position(|layer| has(layer, module));
    let (source, mut modules, mut violations) =
        (workspace().join(folder).join("src"), BTreeSet::new(), Vec::new());
    let is_test = Regex::new(r"\b(tests?|testing|simulation|conformance)\b").unwrap();
    for file in files(&source, "rs") {
        let name = file.strip_prefix(&source).unwrap().with_extension("").display().to_string();
        let (module, rest) = name.split_once('/').unwrap_or((&name, "mod"));
        if has("lib main", module) || is_test.is_match(&name) {
            continue;
        }
        modules.insert(module.to_owned());
        for import in imports(&fs::read_to_string(&file).unwrap(), rest == "mod") {
            let is_forbidden = forbidden.iter().any(|(from, to)| has(from, module) && has(to, &import));
            if import != module && (is_forbidden || layer_of(&import) <= layer_of(module)) {
                violations.push(format!("{name}.rs imports {import}"));
            }
        }
    }
    let listed = layers.iter().flat_map(|layer| layer.split(' ')).map(str::to_owned).collect();
    assert_none(
        "modules that are only in the crate or only in its layers",
        modules.symmetric_difference(&listed),
    );
    assert_none("imports against the layers", violations);
}

/// Returns the first segment of each path from the crate's root, outside comments and the closing test module.
fn imports(source: &str, is_top_level: bool) -> BTreeSet<String> {
    let code =
        Regex::new(r"//.*|(?s:#\[cfg\(test\)\]\s*mod [a-z_0-9]+ \{.*)").unwrap().replace_all(source, "");
    let root = if is_top_level { r"(?:crate|super)::" } else { r"crate::" };
    let groups = find(&format!(r"(?s){root}\{{(.*?)\}};"), &code).into_iter().collect::<Vec<_>>().join(",");
    let groups = Regex::new(r"\{[^{}]*\}").unwrap().replace_all(&groups, "");
    &find(&format!(r"{root}([a-z_0-9]+)"), &code) | &find(r"(?:^|,)[ \n]*([a-z_0-9]+)", &groups)
}

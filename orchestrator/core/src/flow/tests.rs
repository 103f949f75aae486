use serde_json::{Value, json};

use super::testing::{chain, checked};
use super::*;
use crate::run::{Json, RunId, Work};

const GREET: &str = "{name: greet, version: 1, inputs: {who: {type: string}}, nodes: {a: {tool: echo}}}";

fn compile(nodes: Value) -> Result<FlowGraph, Vec<crate::error::FieldError>> {
    FlowGraph::compile(&serde_json::from_value(json!({"nodes": nodes})).unwrap())
}

#[track_caller]
fn refused(flow: &str, library: &[&str], expected: &str) {
    let message = checked(flow, library).expect_err(flow);
    assert!(message.contains(expected), "{flow}\ngave: {message}\nwanted: {expected}");
}

#[test]
fn a_mistake_names_its_line_key_and_cause() {
    for (node, expected) in [
        ("{tool: ecko}", r#".tool: there is no tool "ecko"; did you mean "echo"?"#),
        ("{tool: wipe}", r#".tool: tool "wipe" is in the dangerous domain"#),
        ("{tool: echo, needs: [frist]}", r#".needs[0]: there is no node "frist"; did you mean "first"?"#),
        ("{tool: echo, neds: []}", ".neds: unknown field `neds`"),
        ("{tool: search}", r#".args: tool "search" needs the argument "query""#),
        ("{tool: search, args: {qery: a}}", r#".args.qery: tool "search" has no argument "qery"; did you"#),
        ("{tool: echo, args: text}", ".args: expected an object"),
        ("{tool: echo, model: m}", ".model: a node does one thing"),
        ("{tool: echo, prompt: p}", ".prompt: `prompt` does not go with `tool`"),
        ("{tool: echo, timeout: 0s}", ".timeout: a timeout must be longer than zero"),
        ("{needs: [first]}", ": a node needs one of tool, model"),
        ("{model: m}", ".model: a model node needs a `prompt`"),
        ("{model: m, prompt: p, schema: {type: text}}", ".schema: this is not a JSON Schema"),
        ("{model: m, prompt: p, settings: {stream: true}}", ".settings.stream: "),
        ("{timer: soon}", ".timer: a timer takes a duration"),
        ("{skill: gret}", r#".skill: there is no skill "gret"; did you mean "greet"?"#),
        ("{skill: greet@2}", r#".skill: there is no skill "greet@2"; its versions are 1"#),
        ("{tool: greet}", r#".args: "greet" needs the input "who""#),
        ("{value: '{{ inputs.projet }}'}", r#".value: the flow has no input "projet"; did you mean"#),
        ("{value: ['{{ nodes.first.output }}']}", r#".value[0]: node "first" is not upstream of "b""#),
        ("{value: '{{ nodes.first.output[:2] }}'}", r#".value: node "first" is not upstream"#),
        (r#"{value: '{{ nodes["first"].output }}'}"#, r#".value: node "first" is not upstream"#),
        ("{value: '{{ nodes.b.output }}'}", r#".value: node "b" is not upstream"#),
        ("{value: '{{ nodes.first.outptu }}'}", ".value: a node has `output`, `status` and `error`"),
        ("{value: '{{ nodes.sign-off.output }}'}", ".value: a name with `-` goes in brackets"),
        ("{value: '{{ nodes[inputs.project] }}'}", ".value: name the node"),
        ("{value: '{{ input.project }}'}", r#".value: there is no variable "input"; did you mean "inputs"?"#),
        ("{value: '{{ item }}'}", ".value: `item` and `index` exist only"),
        ("{value: 'a {{ 1 + }}'}", ".value: syntax error"),
        ("{value: '{{ 1 | uper }}'}", r#".value: there is no filter "uper""#),
        ("{value: '{{ 1 is not emty }}'}", r#".value: there is no test "emty""#),
        ("{value: 1, when: '{{ inputs.project }} > 0'}", ".when: expected one expression"),
        ("{tool: echo, retry: 3}", ".retry: invalid type: number, expected a rule such as `{ max: 2"),
        ("{tool: loose, args: {txet: a}}", r#".args: tool "loose" needs the argument "text", not "txet""#),
        ("{value: 1, when: '1 }} {{ 2'}", ".when: expected one expression"),
        ("{value: 1, on_failure: {run: b}}", ".needs: these nodes wait for each other in a cycle: b -> b"),
        ("{value: 1, needs: [first], on_failure: {run: first}}", r#".on_failure: node "first" stands in"#),
    ] {
        let flow =
            format!("inputs: {{project: {{type: string}}}}\nnodes:\n  first: {{tool: echo}}\n  b: {node}");
        refused(&flow, &[GREET], &format!("f.yaml:4: nodes.b{expected}"));
    }
}

#[test]
fn habits_from_other_formats_are_taken_or_told_what_to_write() {
    for value in ["{{ run.id }}", "{{ run.id }} and more", "[a, {{ run.id }}]"] {
        refused(&format!("nodes:\r\n  a:\r\n    value: {value}\r\n"), &[], "a template needs quotes");
    }
    refused("{inputs: {a: {required: true}}, nodes: {a: {value: 1}}}", &[], "unless it has a `default`");
    checked(r#"{"$schema": "flow.json", "nodes": {"a": {"value": "{{ 1 is not none }}"}}}"#, &[]).unwrap();
}

#[test]
fn a_cycle_is_shown_as_a_path() {
    let flow =
        "nodes:\n  tail: {value: 1, needs: [a]}\n  a: {value: 1, needs: [b]}\n  b: {value: 1, needs: [a]}";
    refused(flow, &[], "f.yaml:3: nodes.a.needs: these nodes wait for each other in a cycle: a -> b -> a");
    let ring = chain(100).replace("n0: {tool", "n0: {needs: [n99], tool");
    refused(&ring, &[], " -> … -> n1 -> n0");
}

#[test]
fn what_a_flow_reaches_is_checked_too() {
    let calls = |name: &str, other: &str| format!("{{name: {name}, nodes: {{a: {{flow: {other}}}}}}}");
    refused(
        &calls("top", "a"),
        &[&calls("a", "b"), &calls("b", "a")],
        "a flow cannot run itself: a -> b -> a",
    );
    refused(&calls("top", "a"), &["{name: a, nodes: {x: {tool: wipe}}}"], "lib.yaml:1: nodes.x.tool: ");
    refused("nodes: {a: {skill: plain}}", &["{name: plain, nodes: {x: {value: 1}}}"], "is not a skill");
    refused("nodes: {a: {value: 1}}", &[GREET, GREET], "another flow has the name");

    let mut ladder: Vec<_> = (1..8).map(|at| calls(&format!("f{at}"), &format!("f{}", at + 1))).collect();
    ladder.push("{name: f8, nodes: {a: {value: 1}}}".into());
    let ladder: Vec<_> = ladder.iter().map(String::as_str).collect();
    checked(&calls("top", "f2"), &ladder).unwrap();
    refused("nodes: {a: {flow: f5}, b: {flow: f1}}", &ladder, "flows nest more than 8 deep");
}

#[test]
fn upstream_agrees_with_a_plain_search() {
    let (mut random, count) = (fastrand::Rng::with_seed(1), 400);
    let nodes = (0..count).map(|at: usize| {
        let needs = (0..at.min(2)).map(|_| format!("n{}", random.usize(at.saturating_sub(60)..at)));
        (format!("n{at}"), json!({"value": 1, "needs": needs.collect::<Vec<_>>()}))
    });
    let graph = compile(nodes.collect()).unwrap();
    let mut above = vec![std::collections::HashSet::new(); count];
    for (at, node) in graph.nodes.iter().enumerate() {
        above[at] = node.needs.iter().flat_map(|&need| above[need].iter().copied().chain([need])).collect();
    }
    let pairs: Vec<_> = (0..5000).map(|_| (random.usize(..count), random.usize(..count))).collect();
    let expected: Vec<_> = pairs.iter().map(|(reader, read)| above[*reader].contains(read)).collect();
    assert_eq!(topology::upstream(&graph.nodes, &topology::order(&graph.nodes).unwrap(), &pairs), expected);
}

#[test]
fn inputs_are_typed_and_defaulted() {
    let inputs = "{who: {type: string}, n: {type: integer, default: 3}, tags: {type: array, default: null}}";
    let flow = checked(&format!("inputs: {inputs}\nnodes: {{a: {{value: 1}}}}"), &[]).unwrap();
    let accept = |given| accept_inputs(&flow.work, given).map(Json::into_value).map_err(|error| error.0);
    assert_eq!(accept(json!({"who": "7"})), Ok(json!({"n": 3, "tags": null, "who": "7"})));
    assert_eq!(
        accept(json!({"who": "", "n": "7", "tags": "[1]"})),
        Ok(json!({"n": 7, "tags": [1], "who": ""}))
    );
    assert_eq!(accept(Value::Null).unwrap_err(), r#"input "who" is required"#);
    assert!(accept(json!({"woh": "a"})).unwrap_err().ends_with(r#"did you mean "who"?"#));
    assert!(accept(json!({"who": "a", "n": "many"})).unwrap_err().contains(r#"not of type "integer""#));
    refused("inputs: {n: {type: integer, default: x}}\nnodes: {a: {value: 1}}", &[], "inputs.n.default: ");
}

fn render(template: &str) -> Result<Value, String> {
    let inputs = json!({"n": 2, "list": [1, {"a": true}], "text": "{{ 7 * 7 }} <b>", "none": null});
    let (run, inputs) = (RunId("r1".into()), Json::new(inputs));
    let template = Template::value(&template.into(), "").map_err(|error| error.cause)?;
    let scope = TemplateScope { run: &run, inputs: &inputs, nodes: &|_| None, item: None };
    template.render(&scope).map_err(|error| error.to_string())
}

#[test]
fn a_whole_expression_keeps_its_type_and_data_stays_data() {
    for (template, expected) in [
        ("{{ inputs.n }}", json!(2)),
        (" {{- inputs.list -}}\n", json!([1, {"a": true}])),
        ("{{ inputs.list[-1] }}", json!({"a": true})),
        ("{{ inputs.list[:1] }}", json!([1])),
        ("{{ {'a': {'b': '}}'}} }}", json!({"a": {"b": "}}"}})),
        ("{{ inputs.n }}{{ inputs.n }}", json!("22")),
        ("{{ inputs.n }} }}", json!("2 }}")),
        ("{{ inputs.text }}", json!("{{ 7 * 7 }} <b>")),
        ("é {{ inputs.text }}\n", json!("é {{ 7 * 7 }} <b>\n")),
        ("is {{ inputs.list }}{{ inputs.none }}", json!(r#"is [1,{"a":true}]"#)),
        ("{% for x in inputs.list %}{{ loop.index }}{% endfor %} {{ run.id }}", json!("12 r1")),
        ("{% raw %}{{ nodes }}{% endraw %} ${HOME}", json!("{{ nodes }} ${HOME}")),
        ("{{ inputs.list[1].b | default('none') }}", json!("none")),
    ] {
        assert_eq!(render(template), Ok(expected), "{template}");
    }
}

#[test]
fn a_number_is_not_compared_with_text_a_list_or_an_object() {
    for (template, expected) in [
        ("{{ '5' > 10 }}", "text is compared with a number; use `| int` or `| float`, in `'5' > 10`"),
        ("{{ true and not (inputs.n <= inputs.text) }}", "text is compared with a number"),
        ("{{ inputs.n == 2 and 1 < inputs.n < '9' }}", "text is compared with a number"),
        ("{{ inputs.list >= 1 }}", "a list is compared with a number"),
        ("{{ inputs.list[1] > 0 }}", "an object is compared with a number"),
        ("{{ inputs.list[1].b > 0 }}", "undefined"),
    ] {
        let cause = render(template).unwrap_err();
        assert!(cause.contains(expected), "{template}: {cause}");
    }
}

#[test]
fn a_comparison_binds_as_in_jinja() {
    for (template, expected) in [
        ("{{ '5' | int > 10 }}", json!(false)),
        ("{{ [1<2, 2<2, 2<=2, 3<=2, 3>2, 2>2, 2>=2, 1.5>=2] }}", json!([true, false].repeat(4))),
        ("{{ '2026-01-05' < '2026-03-01' }}", json!(true)),
        ("{{ not inputs.n + 1 > 2 * 2 }}", json!(true)),
        ("{{ [1 < inputs.n <= 2, 1 < inputs.n < 2, 1 < inputs.n == 2] }}", json!([true, false, true])),
        ("{{ inputs.text is number and inputs.text > 1 }}", json!(false)),
        ("{{ 'a > b' if inputs.list[:1] | length > 0 else 'é' }}", json!("a > b")),
        ("{{ {'big': (3 if 1 > 2 else 1) > {'or': 2}.or} }}", json!({"big": false})),
        ("{{ dict(big=inputs.n > 1) }}", json!({"big": true})),
    ] {
        assert_eq!(render(template), Ok(expected), "{template}");
    }
}

#[test]
fn a_template_past_a_limit_fails_with_the_cause() {
    for (template, expected) in [
        ("{{ inputs.list[1].b }}", "`inputs.list[1].b` is undefined"),
        ("a {{ inputs.list[1].b }}", "undefined"),
        ("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", "steps"),
        (&format!("{{% set s = 'x' %}}{}", "{% set s = s ~ s %}".repeat(28)), "steps"),
        ("{% set s = 'x' * 999999 %}{% for a in range(20) %}{{ s }}{% endfor %}", "more than 16 MiB"),
        ("{{ ['x' * 999999] * 99 }}", "more than 16 MiB"),
        (&format!("{{{{ 1{} }}}}", " + inputs.n".repeat(100_000)), "at most 300 words"),
    ] {
        let cause = render(template).unwrap_err();
        assert!(cause.contains(expected), "{cause}");
    }
    assert_eq!(render(&format!("{{{{ 1{} }}}}", " + 1".repeat(149))), Ok(json!(150)));
}

#[test]
fn too_many_nodes_are_refused() {
    let nodes = (0..=MAX_NODES).map(|at| (format!("n{at}"), json!({"value": 1})));
    let cause = compile(nodes.collect()).unwrap_err();
    assert_eq!(cause[0].to_string(), "nodes: a flow has from 1 to 20000 nodes, and this one has 20001");
}

#[test]
fn the_manuals_flows_pass_the_check_and_the_schema() {
    let blocks = include_str!("../../../../docs/flows.md").split("```yaml\n").skip(1);
    let flows: Vec<_> = blocks.filter_map(|block| block.split("```").next()).collect();
    assert!(flows.len() > 3);
    let named: Vec<_> = flows.iter().copied().filter(|flow| flow.starts_with("name:")).collect();
    for flow in flows {
        let Work::Flow { flow: tree, .. } = checked(flow, &named).expect(flow).work else { unreachable!() };
        assert_eq!(conforms(&schema(), &json!(tree)), Ok(()), "{flow}");
    }
    assert!(conforms(&schema(), &json!({"nodes": {"a": {"tol": "echo"}}})).is_err());
}

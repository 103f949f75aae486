use super::*;
use crate::run::RunId;

const INPUTS: &str = r#"{"none": null, "n": 5, "text": "5", "yes": true, "list": [3, 1, 2], "holed": [3, null],
    "rows": [{"v": 2}, {"v": null}], "by": {"a": 1, "b": null}, "price": 19.90, "id": 89014103211118510720,
    "huge": 123456789012345678901234567890123456789012345, "long": 0.12345678901234567890123,
    "mixed": [0.2, 0.12345678901234567890123, 0.1], "in": 1}"#;

/// In `template`, `@` stands for `inputs.`. Gives the result as JSON.
fn render(template: &str) -> Result<String, String> {
    let template = Template::value(&template.replace('@', "inputs.").into(), "").map_err(|it| it.cause)?;
    let inputs = Json::new(INPUTS.parse().unwrap());
    let scope = TemplateScope { run: &RunId("r".into()), inputs: &inputs, nodes: &|_| None, item: None };
    template.render(&scope).map(|value| value.to_string()).map_err(|error| error.0)
}

#[test]
fn every_way_to_order_null_or_unlike_values_fails() {
    for template in [
        "{{ @none < 10 }}",
        "{{ 10 >= @none }}",
        "{{ @none <= @none }}",
        "{{ @none < 'a' }}",
        "{{ @text > 10 }}",
        "{{ @yes < 10 }}",
        "{{ @list > 'a' }}",
        "{{ @by < @by }}",
        "{{ [1, @none] < [1, 2] }}",
        "{{ not @none > 1 }}",
        "{{ 1 < 2 < @none }}",
        "{{ @none < 10 == true }}",
        "{{ @none < 1 not in @list }}",
        "It is {{ @none < 10 }}",
        "It is {{- 'low' if @none<10 else 'high' -}}.",
        "{% if @none < 10 %}low{% endif %}",
        "{%- if false %}{%- elif(@none < 10) -%}low{% endif %}",
        "{% set low = @none < 10 %}",
        "{% with low = @none < 10 %}{% endwith %}",
        "{% for x in @holed if x < 10 %}{% endfor %}",
        "{% macro low(x) %}{{ x < 10 }}{% endmacro %}{{ low(@none) }}",
        "{% raw %}{{ a < b }}{% endraw %}{# c #}{{ @none < 10 }}",
        "{{ @none is lt(10) }}",
        "{{ @text is greaterthan 10 }}",
        "{{ @holed | select('lt', 10) | list }}",
        "{{ @holed | reject('>=', 10) | list }}",
        "{{ @rows | selectattr('v', 'le', 10) | list }}",
        "{{ @holed | sort }}",
        "{{ @holed | min }}",
        "{{ [1, '2'] | max }}",
        "{{ @rows | sort(attribute='v') }}",
        "{{ @rows | max(attribute='v') }}",
        "{{ [@holed] | map('min') | list }}",
        "{{ @by | dictsort(by='value') }}",
        "{{ @rows | groupby('v') }}",
        "{{ [{'v': 1}, {'v': '3'}] | groupby(attribute='v') }}",
    ] {
        let cause = render(template).expect_err(template);
        assert!(cause.contains("is compared with"), "{template}: {cause}");
    }
    for template in ["{{ @none | int < 10 }}", "{{ @none | float < 10 }}"] {
        assert!(render(template).unwrap_err().contains("null is not a number"));
    }
}

#[test]
fn a_filter_that_reads_a_list_refuses_null() {
    for filter in [
        "sum",
        "sum(attribute='v')",
        "map(attribute='v')",
        "map('int')",
        "select('gt', 5)",
        "reject('gt', 5)",
        "selectattr('v')",
        "rejectattr('v')",
        "list",
        "sort",
        "min",
        "max",
        "groupby('v')",
        "unique",
        "join(',')",
        "batch(2)",
        "slice(2)",
        "chain([1])",
        "zip([1])",
    ] {
        let cause = render(&format!("{{{{ @none | {filter} }}}}")).expect_err(filter);
        assert!(cause.contains("write `or []`"), "{filter}: {cause}");
        assert_eq!(
            render(&format!("{{{{ [(@none or []) | {filter}] | length }}}}")).as_deref(),
            Ok("1"),
            "{filter}"
        );
    }
    for (template, expected) in [
        ("{{ @list | chain(@none) | sum < 10 }}", "write `or []`"),
        ("{{ [@none] | map('sum') | list }}", "write `or []`"),
        ("{{ [@by, @none] | sum(attribute='a') < 10 }}", "give a default"),
        ("{{ [@by, @none] | map(attribute='a') | sum < 10 }}", "give a default"),
    ] {
        let cause = render(template).expect_err(template);
        assert!(cause.contains(expected), "{template}: {cause}");
    }
}

#[test]
fn a_filter_reads_a_list_with_all_its_arguments() {
    for (template, expected) in [
        ("{{ [@by, @by] | sum(attribute='a', start=1) }}", "3"),
        ("{{ [@by, {}] | map(attribute='a', default=0) | sum }}", "1"),
        ("{{ @holed | reject('eq', none) | join('-') }}", r#""3""#),
        ("{{ [{'v': 2}, {}, {'v': 2}] | groupby('v', default=0) }}", r#"[[0,[{}]],[2,[{"v":2},{"v":2}]]]"#),
        (
            "{{ @mixed | batch(1) | groupby('0') | map(attribute='grouper') }}",
            "[0.1,0.12345678901234567890123,0.2]",
        ),
    ] {
        assert_eq!(render(template).as_deref(), Ok(expected), "{template}");
    }
}

#[test]
fn a_number_written_in_a_template_keeps_its_digits() {
    for (template, expected) in [
        ("{{ @long == 0.12345678901234567890123 }}", "true"),
        ("{{ @long == 0.12345678901234567890124 }}", "false"),
        ("{{ @long in [1.2345678901234567890123e-1] }}", "true"),
        ("{{ @long is ge 0.12345678901234567890123 }}", "true"),
        ("{{ -12345678901234567.89 < -12345678901234567.88 }}", "true"),
        ("{{ 12_345_678_901_234_567.89 }}", "12345678901234567.89"),
        (
            "{% if @long < 0.12345678901234567890124 %}{{ -12345678901234567.89 }}{% endif %}",
            r#""-12345678901234567.89""#,
        ),
        ("{% macro m() %}{{ 12345678901234567.89 }}{% endmacro %}{{ m() }}", r#""12345678901234567.89""#),
        ("{{ '12345678901234567.89' }}", r#""12345678901234567.89""#),
        ("{{ (@n -3.14159265358979323846) | round(2) }}", "1.86"),
    ] {
        assert_eq!(render(template).as_deref(), Ok(expected), "{template}");
    }
}

#[test]
fn values_of_one_type_are_ordered_as_ever() {
    for (template, expected) in [
        ("{{ 1 < @n <= 5.0 }}", "true"),
        ("{{ 'a' < 'b' and [1, 2] < [1, 3] and [1] < [1, 0] }}", "true"),
        ("{{ @none is not none and @none < 10 }}", "false"),
        ("{{ @none | int(0) < 10 }}", "true"),
        ("{{ @in < 2 in @list }}", "true"),
        ("{{ 1 < 2 not in @list }}", "false"),
        ("{{ @n is not in @list and 1 < 2 }}", "true"),
        ("{{ {'a': 1 < 2, 'b': '<'} }}", r#"{"a":true,"b":"<"}"#),
        ("a < b {% if @n > 1 -%} <b> {%- endif %}", r#""a < b <b>""#),
        ("{% for x in @list if x > 1 %}{{ x < 3 }} {% endfor %}", r#""false true ""#),
        ("{% raw %}{{ a < b }}{% endraw %}", r#""{{ a < b }}""#),
        ("{{ @list | select('gt', 1) | sort(reverse=true) }}", "[3,2]"),
        ("{{ ['b', 'A'] | sort + [@list | min, @list | max] }}", r#"["A","b",1,3]"#),
        ("{{ @by | dictsort }}", r#"[["a",1],["b",null]]"#),
    ] {
        assert_eq!(render(template).as_deref(), Ok(expected), "{template}");
    }
}

#[test]
fn a_number_keeps_its_digits_however_it_is_passed_on() {
    for (name, digits) in [
        ("id", "89014103211118510720"),
        ("huge", "123456789012345678901234567890123456789012345"),
        ("long", "0.12345678901234567890123"),
    ] {
        for template in [
            "{{ X }}",
            "no. {{ X }}",
            "{{ @none or X }}",
            "{{ {'a': [X]} }}",
            "{{ 'no. ' ~ X }}",
            "{{ [X, X] | join(',') }}",
            "{{ [X] | tojson }}",
            "{{ [0.1, X] | max }}",
            "{% if X is number and X > 0.12 %}{{ X }}{% endif %}",
            "{{ inputs }}",
        ] {
            let rendered = render(&template.replace('X', &format!("@{name}"))).unwrap();
            assert!(
                rendered.contains(digits) && !rendered.contains(&format!("\\\"{digits}")),
                "{template}: {rendered}"
            );
        }
    }
}

#[test]
fn arithmetic_is_exact_on_integers_and_in_floats_on_fractions() {
    for (template, expected) in [
        ("{{ @price }}", "19.90"),
        ("{{ -@price * 2 }}", "-39.8"),
        ("{{ @id + 1 }}", "89014103211118510721"),
        ("{{ @id > 89014103211118510719 }}", "true"),
        ("{{ (@huge | string | int) == @huge }}", "true"),
        ("{{ (@long * 100) | round(2) }}", "12.35"),
        ("{{ @mixed | sort }}", "[0.1,0.12345678901234567890123,0.2]"),
    ] {
        assert_eq!(render(template).as_deref(), Ok(expected), "{template}");
    }
    for template in ["{{ @huge + 1 }}", "{{ 1e308 * 10 }}"] {
        render(template).expect_err(template);
    }
}

fn render_with(template: &str, inputs: &Json) -> Result<Json, TemplateError> {
    let template = Template::value(&template.into(), "").unwrap();
    template.render_shared(&TemplateScope { run: &RunId("r".into()), inputs, nodes: &|_| None, item: None })
}

#[test]
fn five_megabytes_of_json_fit_a_template() {
    let note = "n".repeat(80);
    let rows = Value::from_iter((0..50_000).map(|id| serde_json::json!({"id": id, "note": note})));
    let (text, inputs) = (rows.to_string(), Json::new(serde_json::json!({"rows": rows})).shared());
    assert!(text.len() > 5_000_000);
    let rendered = |template| render_with(template, &inputs).unwrap();

    assert!(rendered("{{ inputs.rows }}").to_string() == text);
    assert!(rendered("{{ {'all': inputs.rows} }}")["all"] == rows);
    assert!(rendered("Rows: {{ inputs.rows }}").as_str() == Some(&format!("Rows: {text}")));
    assert!(
        rendered("Rows: {{ inputs.rows | tojson }}").as_str().unwrap().replace(' ', "")
            == format!("Rows:{text}")
    );
    assert_eq!(*rendered("{{ inputs.rows | string | length > 5000000 }}"), true);
    let too_large = render_with("{% for n in range(4) %}{{ inputs.rows }}{% endfor %}", &inputs);
    assert_eq!(too_large.unwrap_err().0, "a template gave more than 16 MiB");
}

#[test]
fn collecting_a_shared_string_from_every_item_copies_it_once() {
    let document = Json::new("x".repeat(1 << 20).into()).shared();
    let item = |_| Json::object([("doc".to_owned(), document.clone())].into());
    let inputs = Json::list((0..100).map(item).collect()).shared();
    let scope = TemplateScope { run: &RunId("r".into()), inputs: &inputs, nodes: &|_| None, item: None };
    let context = scope.context(std::iter::empty(), Fractions::Exact);

    let documents = evaluate("inputs | map(attribute='doc') | list", &context).unwrap();

    let places = documents.try_iter().unwrap().map(|document| document.as_str().unwrap().as_ptr());
    assert_eq!(places.collect::<std::collections::HashSet<_>>().len(), 1);
}

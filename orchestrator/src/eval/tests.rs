use orkas_core::run::Usage;
use serde_json::{Value, json};

use super::file::parse;
use super::{Case, EvalReport, Thresholds, Trial};

const CASES: &str = r#"
- {name: a, inputs: {text: "one, two"}, equals: "2", calls: [count, log]}
- {name: b, inputs: {text: "say \"hé\"\nagain"}, contains: [x, "007"]}
"#;

#[test]
fn every_way_to_save_the_cases_gives_the_same_ones() {
    let csv = "name,text,equals,calls,contains,contains\na,\"one, two\",2,count log,,\nb,\"say \"\"hé\"\"\nagain\",,,x,007\n";
    let lines = concat!(
        r#"{"name": "a", "inputs": {"text": "one, two"}, "expected": "2", "calls": ["count", "log"]}"#,
        "\n\n",
        r#"{"id": "b", "inputs": {"text": "say \"hé\"\nagain"}, "contains": ["x", "007"]}"#,
    );
    let with = |delimiter| csv.replace(", ", "~").replace(',', delimiter).replace('~', ", ");
    let files = [
        ("c.yml", format!("cases:{CASES}")),
        ("c.json", format!("[{}]", lines.replace("\n\n", ",\n"))),
        ("c.JSONL", lines.to_owned()),
        ("c.csv", csv.to_owned()),
        ("c.CSV", with(";")),
        ("c.tsv", with("\t")),
        ("c.csv", format!("sep=;\nWeek 52, draft;;\n;;\n{};;;\n\n", with(";"))),
        ("c.csv", csv.replace("name,text,equals", " Name ,inputs.text,EXPECTED")),
    ];
    for (file, text) in files {
        for text in [text.clone(), format!("\u{feff}{}", text.replace('\n', "\r\n"))] {
            assert_eq!(parse(file, &text), parse("c.yaml", CASES), "{text}");
        }
    }
    assert_eq!(parse("c.yaml", CASES).unwrap()[0].inputs(&json!({})), Ok(json!({"text": "one, two"})));
}

#[test]
fn a_bad_file_is_refused_with_its_place_and_cause() {
    for (file, text, expected) in [
        ("c.yaml", "", "c.yaml: there are no cases"),
        ("c.csv", "", "c.csv: there are no cases"),
        ("c.csv", "name,prompt\n", "c.csv: there are no cases"),
        ("c.yaml", "- {}\n- contans: x", "c.yaml:2: [1].contans: unknown field"),
        ("c.yaml", "- contains: 1.50", "put it in quotes"),
        ("c.yaml", "- matches: '('", "case \"#1\": `matches` is not a regular expression"),
        ("c.yaml", "- schema: {type: 7}", "`schema` is not a JSON Schema"),
        ("c.yaml", "[{name: a}, {name: a}]", "another case has this name"),
        ("c.jsonl", "{}\n\n{", "c.jsonl:3: this line is not JSON"),
        ("c.csv", "prompt,equals\n\"open,1\nnext,2\n", "c.csv:2: a quote opens"),
        ("c.csv", "prompt,equals\nHi, you,1\n", "c.csv:2: column 3 has a value and no heading"),
        ("c.csv", "prompt,Prompt\na,b\n", "another column gives this too"),
        ("c.csv", "inputs,x\n7,b\n", "expected a JSON document"),
    ] {
        let error = parse(file, text).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_total_row_is_no_case() {
    let names = |last: &str| {
        let cases = parse("c.csv", &format!("name;amount;note;expected\na;1,5;x;3\nb;2;y;4\n{last}\n"));
        cases
            .map(|cases| cases.iter().map(|case| case.name.as_str()).collect::<String>())
            .map_err(|bad| bad.to_string())
    };
    for total in ["Total;3,5;;7", "SUMME:;3,5;;", "Total;;;", ";3,5;;7", "Yhteensä;3,5;;7", ";;total;7"] {
        assert_eq!(names(total).as_deref(), Ok("ab"), "{total}");
    }
    assert_eq!(names("Subtotal;3,5;;7\nc;1;z;2\nSubtotal;1;;2\nGrand total;4,5;;9").as_deref(), Ok("abc"));
    assert_eq!(names("c;3,5;z;7").as_deref(), Ok("abc"));
    assert_eq!(names("total;9;z;18").as_deref(), Ok("abtotal"));
    assert!(
        names("Total;99;;").unwrap_err().starts_with("c.csv:4: the row \"Total\" could be a total or a case")
    );
}

#[test]
fn a_totals_label_is_a_word_in_its_cell() {
    let count = |rows: &str| {
        let cases = parse("c.csv", &format!("Name;Amount;Expected\na;1,5;3\nb;2,25;4,5\n{rows}\n"));
        cases.map(|cases| cases.len()).map_err(|bad| bad.to_string())
    };
    for label in ["Total Q1", "TOTAL (2 cases)", "Sub-total", "Sum total", "Totaux", "Total of all the cases"]
    {
        assert_eq!(count(&format!("{label};3,75;7,5")), Ok(2), "{label}");
        assert_eq!(count(&format!("{label};3,75;7,5\nc;1;2")), Ok(3), "{label}");
        let cause = count(&format!("{label};3,8;7,6\nc;1;2")).expect_err(label);
        assert!(cause.starts_with(&format!("c.csv:4: the row {label:?} could be")), "{cause}");
    }
    for unclear in ["Total;3,8;7,6\nc;1;2", "Total;50;100\nc;1;2", "Total Q1;50;100", "Total Q1;;"] {
        assert!(count(unclear).expect_err(unclear).starts_with("c.csv:4: "), "{unclear}");
    }
    for case in ["total price is right;5;10", "totally new;3,75;7,5", "order total;5;ten"] {
        assert_eq!(count(case), Ok(3), "{case}");
    }
    assert_eq!(parse("c.csv", "prompt\nSay hello\nSum it up\nWhat is the total?\n").unwrap().len(), 3);
}

#[test]
fn a_sheets_numbers_and_headings_are_read_as_the_flow_declares_them() {
    let schemas =
        json!({"unit_price": {"type": "number"}, "code": {"type": "string"}, "ok": {"type": "boolean"}});
    let first = |rows: &str| {
        parse("c.csv", &format!("UNIT PRICE;Inputs.Code;Ok;Expected\n{rows}")).unwrap().remove(0)
    };
    for (rows, price) in [
        ("12,5", "12.5"),
        ("-0,125", "-0.125"),
        ("1.234,5", "1234.5"),
        ("1\u{a0}234,5", "1234.5"),
        ("1,234.5", "1234.5"),
        ("1.234", "1.234"),
        ("1,234\n2,5", "1.234"),
        ("1,234\n2.5", "1234"),
    ] {
        assert_eq!(first(rows).inputs(&schemas).unwrap()["unit_price"].to_string(), price, "{rows}");
    }
    for rows in ["1,234", "1.234\n2,5"] {
        assert!(first(rows).inputs(&schemas).unwrap_err().to_string().contains("could be"), "{rows}");
    }
    let case = first("12,5;1,2;TRUE;25,0");
    assert_eq!(case.inputs(&schemas), Ok(json!({"unit_price": 12.5, "code": "1,2", "ok": true})));
    for (output, passes) in
        [(json!(25), true), (json!("25,0"), true), (json!("25.0"), true), (json!(250), false)]
    {
        assert_eq!(case.first_failure(&output, &Default::default()).is_none(), passes, "{output}");
    }
}

#[test]
fn each_expectation_passes_what_it_should_and_nothing_else() {
    let called = [("search".to_owned(), 1)].into();
    for (case, good, bad) in [
        (json!({"equals": "Paris"}), json!(" Paris\n"), json!("paris")),
        (json!({"equals": "007"}), json!("007"), json!(7)),
        (json!({"equals": 3}), json!("3.0"), json!("3 words")),
        (
            json!({"equals": "89014103211118510720"}),
            json!(89014103211118510720_u128),
            json!(89014103211118510721_u128),
        ),
        (json!({"equals": "TRUE"}), json!(true), json!(false)),
        (json!({"equals": {"a": 1, "b": [2]}}), json!("{\"b\": [2], \"a\": 1}"), json!({"a": 1})),
        (json!({"equals": null}), Value::Null, json!(0)),
        (json!({"contains": ["É", 42]}), json!({"é": 42}), json!("é")),
        (json!({"excludes": "sorry"}), json!("Yes"), json!("Sorry, no")),
        (json!({"matches": "^\\d+$"}), json!(12), json!("12a")),
        (json!({"schema": {"type": "array"}}), json!("[1]"), json!("one")),
    ] {
        let read: Case = serde_json::from_value(case.clone()).unwrap();
        assert_eq!(
            (read.first_failure(&good, &called), read.first_failure(&bad, &called).is_none()),
            (None, false),
            "{case}"
        );
    }
    let judge = |case| serde_json::from_value::<Case>(case).unwrap().first_failure(&Value::Null, &called);
    assert_eq!(judge(json!({"calls": "search", "avoids": "send"})), None);
    assert_eq!(judge(json!({"calls": "send"})), Some("send was not called".into()));
    assert_eq!(judge(json!({"avoids": "search"})), Some("search was called".into()));
}

/// A case is written as `+-/++`: a version's runs, passed or failed, and then the next version's.
fn regressions(cases: &[&str], thresholds: Thresholds) -> String {
    let runs = |(version, marks): (u64, &str)| {
        let usage = Usage { input_tokens: 10 + version, ..Usage::default() };
        marks
            .chars()
            .map(|mark| Trial { failure: (mark == '-').then(String::new), usage, ..Trial::default() })
            .collect()
    };
    let versions = cases[0].split('/').map(str::to_owned).collect();
    let cases = cases.iter().map(|case| (case.to_string(), (0..).zip(case.split('/')).map(runs).collect()));
    EvalReport::new(versions, cases.collect(), thresholds).regressions.join("; ")
}

#[test]
fn a_regression_is_a_case_that_got_worse_whatever_else_got_better() {
    let defaults = Thresholds::default();
    assert_eq!(regressions(&["+/+", "-/-", "-/+"], defaults), "");
    assert_eq!(regressions(&["++/+-", "--/++"], defaults), "case \"++/+-\" got worse");
    assert_eq!(regressions(&["++/+-", "--/++"], Thresholds { worse_cases: 1, ..defaults }), "");
    assert_eq!(regressions(&["-/-"], defaults), "no run passed");
    assert_eq!(regressions(&["+", "-"], defaults), "1 of 2 runs passed, which is under 100%");
    assert_eq!(regressions(&["+", "-"], Thresholds { min_success: Some(50.0), ..defaults }), "");
    assert_eq!(regressions(&["+/+"], Thresholds { max_increase: Some(10.0), ..defaults }), "");
    assert_eq!(
        regressions(&["+/+"], Thresholds { max_increase: Some(9.0), ..defaults }),
        "tokens rose by more than 9%"
    );
}

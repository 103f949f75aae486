use super::*;

fn check(result: &str, kept: &[&str]) {
    let condensed = condense::old_result(result, 400);
    assert!(condensed.len() < result.len() * 2 / 3, "{condensed}");
    for text in kept.iter().chain(&["to save space"]) {
        assert!(condensed.contains(text), "{text:?} is not in:\n{condensed}");
    }
}

#[test]
fn like_objects_become_a_table_that_keeps_late_errors() {
    let error = |n| if n == 190 { "card declined" } else { "" };
    let rows: Vec<_> =
        (0..200).map(|n| json!({"invoice": format!("I{n}"), "cents": n, "error": error(n)})).collect();
    let kept = [
        r#""columns":["invoice","cents","error"]"#,
        r#"["I1",1,""]"#,
        r#"["I190",190,"card declined"]"#,
        " more]",
    ];
    check(&json!({"total": 200, "rows": rows}).to_string(), &kept);
}

#[test]
fn json_keeps_its_names_and_figures_as_they_were_spelled() {
    let result = format!(r#"{{"id": 12345678901234567890123, "notes": "{}", "price": 1.50}}"#, prose(400, 1));
    check(&result, &[r#"{"id":12345678901234567890123,"notes":"#, r#""price":1.50}"#]);
}

#[test]
fn test_output_keeps_its_failures_and_its_tally() {
    let passes = lines(80, |n| format!("tests/test_tax.py::test_{n} PASSED"));
    let failure = "FAILED tests/test_tax.py::test_rounding - assert 3 == 4";
    check(&format!("{passes}{failure}\n{passes}1 failed, 160 passed\n"), &[failure, "1 failed, 160 passed"]);
}

#[test]
fn reasoning_keeps_what_it_found() {
    let finding = "I found that the label printer skips every tenth parcel.";
    let summary = summarize::extract(&format!("{}.\n{finding}\n{}", prose(200, 1), prose(200, 2)), 500);
    assert!(summary.contains(finding) && summary.len() < 700, "{summary}");
}

#[test]
fn a_cut_takes_one_range_of_whole_lines_and_names_it() {
    let plain = lines(100, |n| format!("row {n:05}"));
    let numbered = lines(100, |n| format!("{:>5}\tpass", n + 500));
    for (text, allowance, before, marker, after) in [
        (&plain, 60, "row 00004\n", "[Lines 5-99 of the 100 in this output were cut", "]\nrow 00100\n"),
        (&numbered, 99, "  506\tpass\n", "[Lines 507-598 were cut", "]\n  599\tpass\n  600\tpass\n"),
        (&"é".repeat(100), 12, "éééé\n", "[Characters 5-98 of 100 were cut", "]\néé"),
    ] {
        let cut = condense::cut(text, allowance);

        assert!(cut.contains(&[before, marker].concat()) && cut.ends_with(after), "{cut}");
        assert_eq!(cut.matches('[').count(), 1, "{cut}");
    }
}

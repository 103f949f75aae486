//! Reads samples from the Prometheus text that the gateway writes.

use serde_json::{Map, Value};

/// Returns each sample of `metric` as its labels, with its number under `value`.
pub fn samples(text: &str, metric: &str) -> Vec<Map<String, Value>> {
    text.lines().filter_map(|line| sample(line.strip_prefix(metric)?.strip_prefix('{')?)).collect()
}

fn sample(line: &str) -> Option<Map<String, Value>> {
    let (mut labels, number) = line.rsplit_once("} ")?;
    let mut fields = Map::new();
    while let Some((name, rest)) = labels.split_once("=\"") {
        let (mut value, mut chars) = (String::new(), rest.chars());
        loop {
            value.push(match chars.next()? {
                '"' => break,
                '\\' => chars.next().map(|escaped| if escaped == 'n' { '\n' } else { escaped })?,
                plain => plain,
            });
        }
        fields.insert(name.trim_start_matches(',').to_owned(), value.into());
        labels = chars.as_str();
    }
    fields.insert("value".to_owned(), number.parse::<f64>().ok().filter(|number| number.is_finite())?.into());
    Some(fields)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn labels_that_clients_chose_are_read_whole_and_other_lines_are_passed_over() {
        let text = r#"# HELP calls How many
calls{target="a/\"b\"} 7,x=\"\\\n",outcome="failed"} 2.5
calls_total{target="other"} 1
calls{target="cut short} 1
calls{target="endless"} +Inf"#;
        let expected = json!([{"target": "a/\"b\"} 7,x=\"\\\n", "outcome": "failed", "value": 2.5}]);
        assert_eq!(json!(samples(text, "calls")), expected);
    }
}

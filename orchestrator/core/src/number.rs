//! Exact comparison of JSON numbers. A `serde_json::Number` keeps the text that it was read from.

use std::cmp::Ordering;

use serde::de::DeserializeOwned;
use serde_json::{Number, Value, json};

/// The key under which `serde_json` hands a number's text through serde.
const NUMBER_TOKEN: &str = "$serde_json::private::Number";

/// The exact value of a number: `0.DIGITS` times ten to the power of `exponent`.
#[derive(Debug, PartialEq, Eq)]
pub struct Decimal {
    is_negative: bool,
    /// The digits have no leading or trailing zero, so they are empty for zero.
    digits: String,
    exponent: i64,
}

impl Decimal {
    pub fn of(number: &Number) -> Self {
        let text = number.as_str();
        let (mantissa, power) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let unsigned = mantissa.trim_start_matches('-');
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let all = [whole, fraction].concat();
        let significant = all.trim_start_matches('0');
        if significant.is_empty() {
            return Self { is_negative: false, digits: String::new(), exponent: 0 };
        }
        let power = power.parse().unwrap_or(if power.starts_with('-') { i64::MIN } else { i64::MAX });
        Self {
            is_negative: mantissa.starts_with('-'),
            digits: significant.trim_end_matches('0').to_owned(),
            exponent: power.saturating_add(significant.len() as i64 - fraction.len() as i64),
        }
    }

    fn sign(&self) -> i8 {
        match (self.digits.is_empty(), self.is_negative) {
            (true, _) => 0,
            (false, true) => -1,
            (false, false) => 1,
        }
    }
}

impl Ord for Decimal {
    fn cmp(&self, other: &Self) -> Ordering {
        let size = (self.exponent, &self.digits).cmp(&(other.exponent, &other.digits));
        self.sign().cmp(&other.sign()).then(if self.is_negative { size.reverse() } else { size })
    }
}

impl PartialOrd for Decimal {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// Returns whether it is written without a fraction or an exponent.
pub fn is_integer(number: &Number) -> bool {
    !number.as_str().contains(['.', 'e', 'E'])
}

/// Returns the float that prints as the same value, if there is one.
pub fn exact_float(number: &Number) -> Option<f64> {
    let float = number.as_f64()?;
    (Decimal::of(&Number::from_f64(float)?) == Decimal::of(number)).then_some(float)
}

/// Gives equal numbers one spelling, so that `100`, `100.0` and `1e2` compare as equal.
pub fn normalized(mut value: Value) -> Value {
    replace_numbers(&mut value, &|number| {
        let Decimal { is_negative, digits, exponent } = Decimal::of(number);
        let sign = if is_negative { "-" } else { "" };
        format!("{sign}0.{digits}0e{exponent}").parse().ok().map(Value::Number)
    });
    value
}

/// Works like `serde_json::from_value`, but can also bring an integer of 65 to 128 bits into a tagged enum or a
/// flattened field. It passes such a number as text, as the parser does.
pub fn from_value<T: DeserializeOwned>(mut value: Value) -> serde_json::Result<T> {
    replace_numbers(&mut value, &|number| {
        let is_wide = is_integer(number) && !number.is_u64() && !number.is_i64();
        is_wide.then(|| json!({NUMBER_TOKEN: number.as_str()}))
    });
    serde_json::from_value(value)
}

/// Replaces each number for which `replacement` returns a value.
pub fn replace_numbers(value: &mut Value, replacement: &impl Fn(&Number) -> Option<Value>) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| replace_numbers(item, replacement)),
        Value::Object(fields) => fields.values_mut().for_each(|field| replace_numbers(field, replacement)),
        Value::Number(number) => {
            if let Some(new) = replacement(number) {
                *value = new;
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::run::Entry;

    fn decimal(text: &str) -> Decimal {
        Decimal::of(&text.parse().unwrap())
    }

    #[test]
    fn numbers_are_ordered_by_their_exact_values() {
        let rising = [
            "-1e999",
            "-10",
            "-9.5",
            "-0.001",
            "0",
            "1e-999",
            "0.1",
            "0.10000000000000000001",
            "9",
            "89014103211118510720",
            "89014103211118510721",
            "1e999",
        ];
        for pair in rising.windows(2) {
            assert!(decimal(pair[0]) < decimal(pair[1]), "{pair:?}");
        }
    }

    #[test]
    fn spellings_of_one_value_are_equal_once_normalized() {
        let normal = |text: &str| normalized(text.parse().unwrap());
        assert_eq!(normal("[100, 0, 19.9, -0.05]"), normal("[1e2, -0.0, 19.90, -5E-2]"));
        assert_ne!(normal("89014103211118510720"), normal("89014103211118510721"));
    }

    #[test]
    fn every_kind_of_number_passes_through_an_event_as_text_and_as_a_tree() {
        let output = "[1,-1,0.5,19.90,89014103211118510720,-89014103211118510720,\
                      123456789012345678901234567890123456789012345,0.12345678901234567890123]";
        let text = format!(
            r#"{{"seq":1,"at":2,"type":"run_ended","status":"succeeded","output":{output},"error":null}}"#
        );
        let read: [Entry; 2] =
            [serde_json::from_str(&text).unwrap(), from_value(text.parse().unwrap()).unwrap()];
        for entry in read {
            assert_eq!(serde_json::to_string(&entry).unwrap(), text);
        }
    }
}

//! Numbers in templates. minijinja has 128-bit integers and floats, and any other number is kept as its digits.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use minijinja::value::{DynObject, Kwargs, Object, ObjectRepr, ValueKind};
use minijinja::{Environment, Error, State, Value, filters};
use serde_json::Number;

use super::values::{OutputSize, invalid, size_if_read, to_shared};
use crate::number::{Decimal, exact_float, is_integer};

const MAX_INDENT: usize = 16;

/// How a template is given the numbers that have a fraction or an exponent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fractions {
    /// They keep their spelling, such as `19.90`. This is for a template that only passes them through.
    AsWritten,
    /// They become floats, except where that would lose a digit.
    Exact,
    /// They become the nearest floats, for arithmetic.
    Rounded,
}

/// A number that can be passed on, printed and compared, but not calculated with.
#[derive(Debug)]
pub struct ExactNumber(Number);

impl ExactNumber {
    pub fn is(value: &Value) -> bool {
        value.downcast_object_ref::<Self>().is_some()
    }
}

impl Object for ExactNumber {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn custom_cmp(self: &Arc<Self>, other: &DynObject) -> Option<Ordering> {
        Some(Decimal::of(&self.0).cmp(&Decimal::of(&other.downcast_ref::<Self>()?.0)))
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.as_str())
    }
}

pub fn install(engine: &mut Environment) {
    engine.add_filter("int", int);
    engine.add_filter("float", float);
    engine.add_filter("tojson", tojson);
    engine.add_test("number", |value: &Value| value.is_number() || ExactNumber::is(value));
}

pub fn from_json(number: &Number, fractions: Fractions) -> Value {
    let native = match fractions {
        _ if is_integer(number) => {
            let small = number.as_i64().map(Value::from);
            small.or_else(|| number.as_i128().map(Value::from))
        }
        Fractions::AsWritten => None,
        Fractions::Exact => exact_float(number).map(Value::from),
        Fractions::Rounded => number.as_f64().map(Value::from),
    };
    native.unwrap_or_else(|| Value::from_object(ExactNumber(number.clone())))
}

/// Returns `None` for anything but a finite number.
pub fn to_number(value: &Value) -> Option<Number> {
    match value.downcast_object_ref::<ExactNumber>() {
        Some(digits) => Some(digits.0.clone()),
        None if value.is_integer() => value.to_string().parse().ok(),
        None if value.is_number() => Number::from_f64(f64::try_from(value.clone()).ok()?),
        None => None,
    }
}

pub fn decimal(value: &Value) -> Option<Decimal> {
    to_number(value).as_ref().map(Decimal::of)
}

/// The built-in conversions turn null into 0, which would then look like a real value.
fn refuse_null(value: &Value, default: &Option<Value>, options: &Kwargs) -> Result<(), Error> {
    if value.is_none() && default.is_none() && !options.has("default") {
        let cause = "null is not a number; give a default, as in `| int(0)`";
        return Err(invalid(cause));
    }
    Ok(())
}

fn int(
    state: &State,
    value: &Value,
    default: Option<Value>,
    base: Option<u32>,
    options: Kwargs,
) -> Result<Value, Error> {
    refuse_null(value, &default, &options)?;
    let is_decimal_text = value.as_str().is_some() && base.is_none() && !options.has("base");
    // The built-in filter would read it as a float, and round it.
    if (is_decimal_text || ExactNumber::is(value))
        && let Ok(number) = value.to_string().trim().parse::<Number>()
        && !number.as_str().contains(['e', 'E'])
        && let Some(Ok(whole)) = number.as_str().split('.').next().map(str::parse)
    {
        return Ok(from_json(&whole, Fractions::Exact));
    }
    filters::int(state, value, default, base, options)
}

fn float(state: &State, value: &Value, default: Option<Value>, options: Kwargs) -> Result<Value, Error> {
    refuse_null(value, &default, &options)?;
    match value.downcast_object_ref::<ExactNumber>().and_then(|digits| digits.0.as_f64()) {
        Some(rounded) => Ok(rounded.into()),
        None => filters::float(state, value, default, options),
    }
}

/// The built-in filter would write a long number in quotes.
fn tojson(state: &State, value: &Value, indent: Option<Value>, options: Kwargs) -> Result<Value, Error> {
    let indent = indent.or(options.get("indent")?);
    if indent.as_ref().and_then(Value::as_usize) > Some(MAX_INDENT) {
        return Err(invalid(format!("`indent` is at most {MAX_INDENT}")));
    }
    if has_digits(Some(state), value, 0)? {
        let json = to_shared(value, &mut OutputSize::default()).map_err(invalid)?.into_value();
        let is_indented = indent.is_some_and(|indent| indent.is_true());
        let text = if is_indented { format!("{json:#}") } else { json.to_string() };
        let escape = |text: String, sign: char| text.replace(sign, &format!("\\u{:04x}", u32::from(sign)));
        Ok(Value::from_safe_string(['<', '>', '&', '\''].into_iter().fold(text, escape)))
    } else {
        filters::tojson(value, indent, options)
    }
}

/// Returns whether `value` contains an [`ExactNumber`], and charges `state` fuel for its size before its JSON is built.
/// A value from a variable costs less than one that the template built, so that a large result fits.
fn has_digits(mut state: Option<&State>, value: &Value, depth: usize) -> Result<bool, Error> {
    const MAX_DEPTH: usize = 200;
    if let Some(paying) = state {
        let read = size_if_read(value);
        let steps = read
            .map_or(value.as_str().map_or(0, str::len) / 64, |size| (size.bytes / 64).max(size.values / 8));
        paying.consume_fuel(1 + steps as u64)?;
        state = state.filter(|_| read.is_none());
    }
    if depth > MAX_DEPTH {
        return Err(invalid("the value nests too deep for `tojson`"));
    }
    let mut found = ExactNumber::is(value);
    if matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable | ValueKind::Map) {
        for member in value.try_iter()? {
            let member = if value.kind() == ValueKind::Map { value.get_item(&member)? } else { member };
            found |= has_digits(state, &member, depth + 1)?;
        }
    }
    Ok(found)
}

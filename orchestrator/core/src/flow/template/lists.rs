//! Wraps the filters that read a list. minijinja treats null as an empty list, so a failed node's output would sum to
//! 0.

use minijinja::value::{Kwargs, Rest, ValueOrKwargs};
use minijinja::{Environment, Error, State, Value, filters};

use super::values::invalid;

pub fn install(engine: &mut Environment) {
    for (name, filter) in [
        ("batch", Value::from_function(filters::batch)),
        ("chain", Value::from_function(filters::chain)),
        ("join", Value::from_function(filters::join)),
        ("list", Value::from_function(filters::list)),
        ("map", Value::from_function(filters::map)),
        ("reject", Value::from_function(filters::reject)),
        ("rejectattr", Value::from_function(filters::rejectattr)),
        ("select", Value::from_function(filters::select)),
        ("selectattr", Value::from_function(filters::selectattr)),
        ("slice", Value::from_function(filters::slice)),
        ("sum", Value::from_function(sum)),
        ("unique", Value::from_function(filters::unique)),
        ("zip", Value::from_function(filters::zip)),
    ] {
        let lists = if matches!(name, "chain" | "zip") { usize::MAX } else { 1 };
        engine.add_filter(name, move |state: &mut State, args: Rest<ValueOrKwargs>| {
            let args = args.into_values();
            args.iter().take(lists).try_for_each(refuse_null)?;
            filter.call(state, &args)
        });
    }
}

pub fn refuse_null(list: &Value) -> Result<(), Error> {
    if list.is_none() {
        let cause = "null is not a list; a failed or skipped node gives null, so to take it as empty, \
                     write `or []`, as in `(nodes.a.output or []) | sum`";
        return Err(invalid(cause));
    }
    Ok(())
}

/// `path` is such as `customer.name` or `0`, or empty for the item itself.
pub fn at_path(item: &Value, path: &str) -> Value {
    path.split('.').filter(|step| !step.is_empty()).fold(item.clone(), |value, step| {
        let key = step.parse::<usize>().map_or_else(|_| Value::from(step), Value::from);
        value.get_item(&key).unwrap_or_default()
    })
}

/// The built-in filter skips a missing field, such as any field of an item that failed.
fn sum(
    state: &State,
    list: Value,
    attribute: Option<&str>,
    start: Option<Value>,
    options: Kwargs,
) -> Result<Value, Error> {
    let path = attribute.or(options.peek("attribute")?).unwrap_or_default().to_owned();
    let total = filters::sum(state, list.clone(), attribute, start, options)?;
    if list.try_iter()?.any(|item| at_path(&item, &path).is_undefined()) {
        let cause =
            "an item lacks the field to sum; give a default, as in `map(attribute='a', default=0) | sum`";
        return Err(invalid(cause));
    }
    Ok(total)
}

//! Every way to order values in a template. Each fails on null and on unlike types, which have no order.

use std::cmp::Ordering;

use minijinja::value::{Kwargs, Rest, ValueKind};
use minijinja::{Environment, Error, ErrorKind, State, Value, filters};

use super::lists::{at_path, refuse_null};
use super::numbers::{self, ExactNumber};
use super::values::invalid;

/// The name under which templates reach [`compare`].
pub const FUNCTION: &str = "__compare";

type Relation = fn(Ordering) -> bool;

const RELATIONS: [(&[&str], Relation); 4] = [
    (&["<", "lt", "lessthan"], Ordering::is_lt),
    (&["<=", "le"], Ordering::is_le),
    (&[">", "gt", "greaterthan"], Ordering::is_gt),
    (&[">=", "ge"], Ordering::is_ge),
];

pub fn install(engine: &mut Environment) {
    engine.add_function(FUNCTION, compare);
    for (names, is_true) in RELATIONS {
        for name in names {
            engine.add_test(*name, move |state: &State, left: &Value, right: &Value| {
                order(state, left, right).map(is_true)
            });
        }
    }
    engine.add_filter("sort", sort);
    engine.add_filter("min", |state: &State, list: Value, options: Kwargs| {
        extreme(state, list, options, Ordering::Less)
    });
    engine.add_filter("max", |state: &State, list: Value, options: Kwargs| {
        extreme(state, list, options, Ordering::Greater)
    });
    engine.add_filter("dictsort", dictsort);
    engine.add_filter("groupby", groupby);
}

/// Returns whether a chain such as `1, '<', x, '<=', 9` holds. Each sign is the name of a test.
pub fn compare(state: &mut State, chain: Rest<Value>) -> Result<bool, Error> {
    for link in chain.0.windows(3).step_by(2) {
        let (sign, operands) = (link[1].as_str().unwrap_or_default(), [link[0].clone(), link[2].clone()]);
        let is_true = match sign.strip_prefix("not") {
            Some(_) => !state.perform_test("in", &operands)?,
            None => state.perform_test(sign, &operands)?,
        };
        if !is_true {
            return Ok(false);
        }
    }
    Ok(true)
}

fn order(state: &State, left: &Value, right: &Value) -> Result<Ordering, Error> {
    state.consume_fuel(1)?;
    if let (Some(left), Some(right)) = (numbers::decimal(left), numbers::decimal(right)) {
        return Ok(left.cmp(&right));
    }
    match (left.kind(), right.kind()) {
        (ValueKind::Undefined, _) | (_, ValueKind::Undefined) => Err(ErrorKind::UndefinedError.into()),
        (ValueKind::String, ValueKind::String) | (ValueKind::Bool, ValueKind::Bool) => Ok(left.cmp(right)),
        (ValueKind::Seq | ValueKind::Iterable, ValueKind::Seq | ValueKind::Iterable) => {
            let (mut lefts, mut rights) = (left.try_iter()?, right.try_iter()?);
            loop {
                let ordering = match (lefts.next(), rights.next()) {
                    (Some(left), Some(right)) => order(state, &left, &right)?,
                    (left, right) => return Ok(left.is_some().cmp(&right.is_some())),
                };
                if ordering.is_ne() {
                    return Ok(ordering);
                }
            }
        }
        _ => Err(unordered(left, right)),
    }
}

fn unordered(left: &Value, right: &Value) -> Error {
    let describe = |value: &Value| match value.kind() {
        _ if numbers::decimal(value).is_some() => ("a number", ""),
        ValueKind::None => ("null", "; a failed or skipped node gives null, so test for that with `is none`"),
        ValueKind::String => ("text", "; use `| int` or `| float`"),
        ValueKind::Seq | ValueKind::Iterable => ("a list", "; use `| length`"),
        ValueKind::Map => ("an object", "; use one of its fields"),
        ValueKind::Bool => ("true or false", ""),
        _ => ("a value that is no finite number", ""),
    };
    // The side that needs fixing is named first.
    let is_right_at_fault = right.is_none() || (numbers::decimal(left).is_some() && !left.is_none());
    let (wrong, other) = if is_right_at_fault { (right, left) } else { (left, right) };
    let ((wrong, remedy), (other, _)) = (describe(wrong), describe(other));
    invalid(format!("{wrong} is compared with {other}{remedy}"))
}

fn sort(state: &State, list: Value, options: Kwargs) -> Result<Value, Error> {
    let mut keyed = Keyed::of(state, &list, &options)?;
    if !keyed.has_long_numbers {
        return filters::sort(state, keyed.into_list(), options);
    }
    let is_reversed = options.get::<Option<bool>>("reverse")?.unwrap_or_default();
    keyed.items.sort_by(|one, other| if is_reversed { by_keys(other, one) } else { by_keys(one, other) });
    Ok(keyed.into_list())
}

/// Returns the first of the least or the greatest items.
fn extreme(state: &State, list: Value, options: Kwargs, wanted: Ordering) -> Result<Value, Error> {
    let keyed = Keyed::of(state, &list, &options)?;
    if keyed.has_long_numbers {
        let better = |best, next| if by_keys(&next, &best) == wanted { next } else { best };
        return Ok(keyed.items.into_iter().reduce(better).map(|(_, item)| item).unwrap_or_default());
    }
    let builtin = if wanted.is_lt() { filters::min } else { filters::max };
    builtin(state, keyed.into_list(), options)
}

fn dictsort(state: &State, object: &Value, options: Kwargs) -> Result<Value, Error> {
    state.consume_fuel(object.len().unwrap_or_default() as u64)?;
    let is_by_value = options.peek::<Option<&str>>("by")? == Some("value");
    let key = |name: Value| if is_by_value { object.get_item(&name) } else { Ok(name) };
    let keys = object.try_iter()?.map(key).collect::<Result<Vec<_>, _>>()?;
    keys.windows(2).try_for_each(|pair| order(state, &pair[0], &pair[1]).map(drop))?;
    if keys.iter().any(ExactNumber::is) {
        return Err(invalid("a number has too many digits for `dictsort`"));
    }
    filters::dictsort(object, options)
}

/// The groups come in the order of their keys.
fn groupby(state: &State, list: Value, attribute: Option<&str>, options: Kwargs) -> Result<Value, Error> {
    refuse_null(&list)?;
    let list = filters::list(state, list)?;
    state.consume_fuel(list.len().unwrap_or_default() as u64)?;
    let mut groups = Keyed::by(state, &filters::groupby(list, attribute, options)?, "grouper")?;
    if groups.has_long_numbers {
        groups.items.sort_by(by_keys);
    }
    Ok(groups.into_list())
}

/// The keys that an item is sorted by, and the item.
type KeyedItem = (Vec<Value>, Value);

/// A list whose items can be ordered.
struct Keyed {
    items: Vec<KeyedItem>,
    /// Some keys are [`ExactNumber`]s, which the built-in filters do not treat as numbers.
    has_long_numbers: bool,
}

impl Keyed {
    fn of(state: &State, list: &Value, options: &Kwargs) -> Result<Self, Error> {
        if list.is_undefined() {
            return Err(ErrorKind::UndefinedError.into());
        }
        refuse_null(list)?;
        Self::by(state, list, options.peek::<Option<&str>>("attribute")?.unwrap_or_default())
    }

    /// `paths` is a comma-separated list of attributes.
    fn by(state: &State, list: &Value, paths: &str) -> Result<Self, Error> {
        let mut items: Vec<KeyedItem> = Vec::new();
        for item in list.try_iter()? {
            let keys: Vec<_> = paths.split(',').map(|path| at_path(&item, path.trim())).collect();
            for (before, key) in items.last().into_iter().flat_map(|(before, _)| before).zip(&keys) {
                order(state, before, key)?;
            }
            items.push((keys, item));
        }
        Ok(Self { has_long_numbers: items.iter().flat_map(|(keys, _)| keys).any(ExactNumber::is), items })
    }

    fn into_list(self) -> Value {
        self.items.into_iter().map(|(_, item)| item).collect()
    }
}

fn by_keys((left, _): &KeyedItem, (right, _): &KeyedItem) -> Ordering {
    let by_key = |(left, right): (&Value, &Value)| match (numbers::decimal(left), numbers::decimal(right)) {
        (Some(left), Some(right)) => left.cmp(&right),
        _ => left.cmp(right),
    };
    left.iter().zip(right).map(by_key).find(|ordering| ordering.is_ne()).unwrap_or(Ordering::Equal)
}

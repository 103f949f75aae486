//! Templates and expressions. Only a flow's own text is evaluated; what it reads is data, and stays data.

mod comparisons;
mod lists;
mod literals;
mod numbers;
mod order;
mod scan;
mod values;

use std::cell::OnceCell;
use std::sync::LazyLock;

use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, ErrorKind, UndefinedBehavior};
use orkas_shared::config::did_you_mean;
use serde_json::Value;

use numbers::Fractions;
pub use scan::{VariableUse, reads_a_variable, whole_expression};
use values::{BoundedWriter, OutputSize};
pub use values::{NodeResult, TemplateScope};

use crate::error::{AtKey, FieldError};
use crate::run::Json;

/// The work that one template may do: 1 for an instruction, and 1 for every 64 bytes that it builds or writes.
const FUEL: u64 = 1_000_000;
const VARIABLES: [&str; 5] = ["inputs", "nodes", "run", "item", "index"];

static ENGINE: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut engine = Environment::new();
    engine.set_fuel(Some(FUEL));
    engine.set_recursion_limit(50);
    engine.set_debug(false);
    engine.set_syntax(SyntaxConfig::builder().keep_trailing_newline(true).build().unwrap_or_default());
    engine.set_undefined_behavior(UndefinedBehavior::SemiStrict);
    engine.set_formatter(values::print);
    engine.remove_global("debug");
    engine.add_function(values::AS_TEXT, values::as_text);
    engine.add_filter("string", values::string);
    lists::install(&mut engine);
    order::install(&mut engine);
    numbers::install(&mut engine);
    engine
});

/// A template is not valid, or cannot be rendered with the values at hand.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct TemplateError(String);

/// A value whose strings may hold `{{ }}`.
#[derive(Debug)]
pub struct Template {
    root: TemplatePart,
    /// The variables that it reads, each with the key at which it does.
    uses: Vec<(String, VariableUse)>,
}

#[derive(Debug)]
enum TemplatePart {
    Literal(Value),
    Text(String),
    /// An expression keeps the type of its result.
    Expression(String),
    List(Vec<TemplatePart>),
    Object(Vec<(String, TemplatePart)>),
}

type VariableUses = Vec<(String, VariableUse)>;

impl Template {
    /// Parses a value. A string that is exactly one `{{ }}` keeps the type of its result.
    pub(super) fn value(value: &Value, key: &str) -> Result<Self, FieldError> {
        Self::new(|uses| TemplatePart::value(value, key, uses))
    }

    pub(super) fn text(text: &str, key: &str) -> Result<Self, FieldError> {
        Self::new(|uses| TemplatePart::text(text, key, uses))
    }

    /// Works like `value`, but a string is an expression even without braces.
    pub(super) fn expression(value: &Value, key: &str) -> Result<Self, FieldError> {
        let Some(text) = value.as_str() else { return Self::value(value, key) };
        Self::new(|uses| TemplatePart::expression(scan::whole_expression(text).unwrap_or(text), key, uses))
    }

    fn new(
        parse: impl FnOnce(&mut VariableUses) -> Result<TemplatePart, FieldError>,
    ) -> Result<Self, FieldError> {
        let mut uses = Vec::new();
        Ok(Self { root: parse(&mut uses)?, uses })
    }

    pub(super) fn uses(&self) -> &[(String, VariableUse)] {
        &self.uses
    }

    pub(super) fn is_one_expression(&self) -> bool {
        matches!(self.root, TemplatePart::Expression(_))
    }

    pub(super) fn literal(&self) -> Option<&Value> {
        if let TemplatePart::Literal(value) = &self.root { Some(value) } else { None }
    }

    pub(super) fn keys(&self) -> Option<Vec<&str>> {
        let TemplatePart::Object(fields) = &self.root else { return None };
        Some(fields.iter().map(|(name, _)| name.as_str()).collect())
    }

    pub fn render(&self, scope: &TemplateScope) -> Result<Value, TemplateError> {
        self.render_shared(scope).map(Json::into_value)
    }

    /// Works like `render`, but does not copy a large list or object that is passed through whole.
    pub fn render_shared(&self, scope: &TemplateScope) -> Result<Json, TemplateError> {
        self.root.render(&self.contexts(scope), &mut OutputSize::default())
    }

    pub fn render_text(&self, scope: &TemplateScope) -> Result<String, TemplateError> {
        Ok(match self.render(scope)? {
            Value::String(text) => text,
            other => other.to_string(),
        })
    }

    /// Returns whether it is true as `{% if %}` sees it.
    pub fn is_true(&self, scope: &TemplateScope) -> Result<bool, TemplateError> {
        match &self.root {
            TemplatePart::Expression(source) => {
                self.contexts(scope).read(false, |context| Ok(evaluate(source, context)?.is_true()))
            }
            _ => Ok(self.render(scope)? == true),
        }
    }

    /// The contexts hold only the nodes that the template names, so their cost does not grow with the flow.
    fn contexts<'a>(
        &'a self,
        scope: &'a TemplateScope,
    ) -> LazyContexts<impl Fn(Fractions) -> minijinja::Value + 'a> {
        let build = |fractions| {
            let names = self.uses.iter().filter_map(|(_, used)| match used {
                VariableUse::Node(name) => Some(name.as_str()),
                _ => None,
            });
            scope.context(names, fractions)
        };
        LazyContexts { build, built: Default::default() }
    }
}

/// A template's variables, built once for each kind of [`Fractions`] that is needed.
struct LazyContexts<F> {
    build: F,
    built: [OnceCell<minijinja::Value>; 3],
}

impl<F: Fn(Fractions) -> minijinja::Value> LazyContexts<F> {
    /// Evaluates with exact numbers first. Arithmetic on a long fraction fails that way, and is then done with floats.
    fn read<T>(
        &self,
        is_passthrough: bool,
        mut read: impl FnMut(&minijinja::Value) -> Result<T, TemplateError>,
    ) -> Result<T, TemplateError> {
        let context = |fractions| self.built[fractions as usize].get_or_init(|| (self.build)(fractions));
        if is_passthrough {
            return read(context(Fractions::AsWritten));
        }
        read(context(Fractions::Exact)).or_else(|_| read(context(Fractions::Rounded)))
    }
}

impl TemplatePart {
    fn value(value: &Value, key: &str, uses: &mut VariableUses) -> Result<Self, FieldError> {
        match value {
            Value::String(text) => match scan::whole_expression(text) {
                Some(source) => Self::expression(source, key, uses),
                None => Self::text(text, key, uses),
            },
            Value::Array(items) => (items.iter().enumerate())
                .map(|(at, item)| Self::value(item, &format!("{key}[{at}]"), uses))
                .collect::<Result<_, _>>()
                .map(Self::List),
            Value::Object(fields) => (fields.iter())
                .map(|(name, field)| Ok((name.clone(), Self::value(field, &format!("{key}.{name}"), uses)?)))
                .collect::<Result<_, _>>()
                .map(Self::Object),
            scalar => Ok(Self::Literal(scalar.clone())),
        }
    }

    fn text(text: &str, key: &str, uses: &mut VariableUses) -> Result<Self, FieldError> {
        if !["{{", "{%", "{#"].iter().any(|opening| text.contains(opening)) {
            return Ok(Self::Literal(text.into()));
        }
        check_source(text, key, uses).map(|()| Self::Text(text.to_owned()))
    }

    fn expression(source: &str, key: &str, uses: &mut VariableUses) -> Result<Self, FieldError> {
        let tag = format!("{{{{ {source} }}}}");
        if scan::whole_expression(&tag).is_none() || source.trim_start().starts_with("{{") {
            return Err(FieldError::new(key, "expected one expression, such as `inputs.count > 0`"));
        }
        check_source(&tag, key, uses).map(|()| Self::Expression(source.to_owned()))
    }

    fn render(
        &self,
        contexts: &LazyContexts<impl Fn(Fractions) -> minijinja::Value>,
        total: &mut OutputSize,
    ) -> Result<Json, TemplateError> {
        match self {
            Self::Literal(value) => Ok(value.clone().into()),
            Self::Expression(source) => {
                match contexts.read(scan::is_path(source), |context| evaluate(source, context))? {
                    value if value.is_undefined() => {
                        Err(TemplateError(format!("`{}` is undefined", source.trim())))
                    }
                    value => values::to_shared(&value, total),
                }
            }
            Self::Text(source) => {
                let is_passthrough =
                    scan::tags(source).all(|tag| !tag.is_statement && scan::is_path(&source[tag.code]));
                let before = *total;
                contexts.read(is_passthrough, |context| {
                    *total = before;
                    render_text(source, context, total).map(|text| Json::new(text.into()))
                })
            }
            Self::List(items) => items
                .iter()
                .map(|item| item.render(contexts, total))
                .collect::<Result<_, _>>()
                .map(Json::list),
            Self::Object(fields) => (fields.iter())
                .map(|(name, field)| Ok((name.clone(), field.render(contexts, total)?)))
                .collect::<Result<_, _>>()
                .map(Json::object),
        }
    }
}

fn render_text(
    source: &str,
    context: &minijinja::Value,
    total: &mut OutputSize,
) -> Result<String, TemplateError> {
    let (strict, mut out) = (comparisons::in_text(source), BoundedWriter { bytes: Vec::new(), total });
    let rendered = (ENGINE.template_from_str(&strict))
        .and_then(|template| template.render_captured_to(context.clone(), &mut out).map(drop));
    out.total.add_bytes(0)?;
    rendered.map_err(|error| describe(&error, source))?;
    String::from_utf8(out.bytes).map_err(|error| TemplateError(error.to_string()))
}

fn evaluate(source: &str, context: &minijinja::Value) -> Result<minijinja::Value, TemplateError> {
    let strict = comparisons::in_expression(source);
    let value = ENGINE.compile_expression(&strict).and_then(|expression| expression.eval(context.clone()));
    value.map_err(|error| describe(&error, source))
}

/// Checks a template's syntax and variables, and records what it reads.
fn check_source(source: &str, key: &str, uses: &mut VariableUses) -> Result<(), FieldError> {
    let mut found = scan::uses(source).at_key(key)?;
    let template = ENGINE.template_from_str(source).map_err(|error| describe(&error, source)).at_key(key)?;
    let free = template.undeclared_variables(false);
    let known = |name: &str| VARIABLES.contains(&name) || ENGINE.globals().any(|(global, _)| global == name);
    if let Some(name) = free.iter().filter(|name| !known(name)).min() {
        let near = did_you_mean(name, VARIABLES);
        let hint =
            if near.is_empty() { "; a template reads `inputs.NAME` and `nodes.NAME.output`" } else { &near };
        return Err(FieldError::new(key, format!("there is no variable {name:?}{hint}")));
    }
    if free.contains("item") || free.contains("index") {
        found.insert(VariableUse::Item);
    }
    uses.extend(found.into_iter().map(|used| (key.to_owned(), used)));
    Ok(())
}

fn is_filter(name: &str) -> bool {
    !ENGINE.empty_state().apply_filter(name, &[]).is_err_and(|error| error.kind() == ErrorKind::UnknownFilter)
}

fn is_test(name: &str) -> bool {
    !ENGINE.empty_state().perform_test(name, &[]).is_err_and(|error| error.kind() == ErrorKind::UnknownTest)
}

fn describe(error: &minijinja::Error, source: &str) -> TemplateError {
    const MAX_QUOTE_BYTES: usize = 120;
    if error.kind() == ErrorKind::OutOfFuel {
        return TemplateError(format!("a template took more than {FUEL} steps"));
    }
    let detail = error.detail().map(|detail| format!(": {detail}")).unwrap_or_default();
    let line = source.lines().nth(error.line().unwrap_or(1).saturating_sub(1)).unwrap_or_default().trim();
    let quote = &line[..line.floor_char_boundary(MAX_QUOTE_BYTES)];
    TemplateError(format!("{}{detail}, in `{quote}`", error.kind()))
}

#[cfg(test)]
mod tests;

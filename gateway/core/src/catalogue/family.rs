//! Finds a model's family in `families.yaml`, which also serves models that are not listed yet.
//!
//! A name and a pattern are compared word by word, so `4.5` equals `4-5`. A pattern matches the name's first words
//! or, after `*`, any run of its words. `#` stands for a number of one or two digits. A version matches only as a
//! whole: `gpt-5` matches `gpt-5-mini` and `gpt-5-2025-08-07`, but not `gpt-5.4`.

use serde::Deserialize;

use super::{AcceptsOverride, Counting, ImageTokens, Model, ToolPrices};

/// A client chooses the name, so the work is bounded.
const MAX_NAME_WORDS: usize = 12;

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Family {
    names: Vec<String>,
    counting: Option<Counting>,
    images: Option<ImageTokens>,
    accepts: AcceptsOverride,
    tool_prices: ToolPrices,
    variants: Vec<Self>,
    /// A member of which nothing more is known.
    #[serde(skip)]
    model: Model,
}

impl Family {
    /// The family of all models, whose variants are those of the file.
    pub fn root() -> Self {
        let variants = serde_saphyr::from_str(include_str!("families.yaml")).expect("a test reads it");
        let mut root = Self { variants, ..Self::default() };
        root.inherit(&Model::default());
        root
    }

    fn inherit(&mut self, parent: &Model) {
        let images = self.images.or(parent.counting.images);
        let counting = Counting { images, ..self.counting.unwrap_or(parent.counting) };
        self.model = Model { counting, ..parent.clone() };
        self.model.add_tool_prices(&self.tool_prices);
        self.model.set_accepts(self.accepts.over(parent.accepts));
        self.variants.iter_mut().for_each(|variant| variant.inherit(&self.model));
    }

    /// `name` is in lower case.
    pub fn find(&self, name: &str) -> &Model {
        let mut name = words(name.rsplit('/').next().unwrap_or(name).trim_start_matches("ft:"));
        let name: [_; MAX_NAME_WORDS] = std::array::from_fn(|_| name.next().unwrap_or_default());
        let mut family = self;
        while let Some(variant) =
            family.variants.iter().find(|it| it.names.iter().any(|it| matches(it, &name)))
        {
            family = variant;
        }
        &family.model
    }
}

fn words(name: &str) -> impl Iterator<Item = &[u8]> {
    name.as_bytes().split(|byte| !byte.is_ascii_alphanumeric() && *byte != b'#')
}

fn matches(pattern: &str, name: &[&[u8]]) -> bool {
    if let Some(pattern) = pattern.strip_prefix('*') {
        return (0..name.len()).any(|start| !name[start].is_empty() && matches(pattern, &name[start..]));
    }
    let is_number = |word: &[u8]| matches!(word.len(), 1 | 2) && word.iter().all(u8::is_ascii_digit);
    let (mut name, mut last) = (name.iter().copied(), &b""[..]);
    let starts_alike = words(pattern).all(|wanted| {
        last = wanted;
        name.next().is_some_and(|word| word == wanted || (wanted == b"#" && is_number(word)))
    });
    starts_alike && !(is_number(last) && name.next().is_some_and(is_number))
}

//! A request body: the received bytes, and where its top-level fields and their items stand.
//!
//! An agent resends its whole history on every turn. [`ItemHints`] remembers which item followed
//! which, so a list that was seen before is passed at the speed of hashing.

use std::ops::Range;

use bytes::{Buf, Bytes};
use quick_cache::sync::Cache;

use super::Json;
use super::scan::{JsonError, Scanner, check_utf8, without_byte_order_mark};
use crate::fingerprint::Fingerprint;

const MAX_FIELDS: usize = 1024;
const MAX_ITEMS: usize = 100_000;

/// Each look-up in a large cache waits for memory, so what is known of this many items in a row is also kept together.
pub const RUN_ITEMS: usize = 8;
/// Runs start after the prompt and the task, which tell a caller's conversations apart.
const ITEMS_BEFORE_RUNS: usize = 2;

/// An item's length and fingerprint.
type Hint = (usize, Fingerprint);

/// For the fingerprint of a list so far, what came next.
pub struct ItemHints {
    items: Cache<Fingerprint, Hint>,
    runs: Cache<Fingerprint, [Hint; RUN_ITEMS]>,
}

impl ItemHints {
    pub fn new(items: usize) -> Self {
        Self { items: Cache::new(items), runs: Cache::new(items.div_ceil(2 * RUN_ITEMS)) }
    }
}

#[derive(Clone, Debug)]
pub struct Item {
    pub span: Range<usize>,
    /// Identifies this item alone.
    pub fingerprint: Fingerprint,
    /// Identifies the caller's scope and the list up to and including this item.
    pub prefix: Fingerprint,
}

#[derive(Clone)]
struct TopLevelField {
    name: Range<usize>,
    value: Range<usize>,
    items: Vec<Item>,
}

/// A Bloom filter of field names. Most of the fields that the gateway looks for are missing from a request.
#[derive(Clone, Copy, Default)]
struct NameFilter {
    seen: u64,
    seen_twice: u64,
}

impl NameFilter {
    #[inline]
    fn bit(name: &[u8]) -> u64 {
        let letter = |byte: Option<&u8>| usize::from(byte.copied().unwrap_or(0));
        1 << ((name.len() * 11 + letter(name.first()) * 5 + letter(name.last())) % 64)
    }

    /// A name with escapes may stand for any name.
    fn add(&mut self, quoted: &[u8]) {
        let bits = if quoted.contains(&b'\\') { u64::MAX } else { Self::bit(&quoted[1..quoted.len() - 1]) };
        self.seen_twice |= self.seen & bits;
        self.seen |= bits;
    }
}

#[derive(Clone)]
pub struct Document {
    bytes: Bytes,
    fields: Vec<TopLevelField>,
    names: NameFilter,
    scope: Fingerprint,
    known_bytes: usize,
}

impl Document {
    /// Checks that `bytes` is a JSON object, and indexes the items of the fields named in `lists`.
    pub fn parse(
        mut bytes: Bytes,
        lists: &[&str],
        scope: Fingerprint,
        hints: &ItemHints,
    ) -> Result<Self, JsonError> {
        bytes.advance(bytes.len() - without_byte_order_mark(&bytes).len());
        let mut scanner = Scanner::new(&bytes);
        if scanner.peek() != Some(b'{') {
            return scanner.fail("expected a JSON object");
        }
        let (mut fields, mut names, mut known_bytes) = (Vec::with_capacity(8), NameFilter::default(), 0);
        scanner.each_member(b'}', |scanner| {
            if fields.len() == MAX_FIELDS {
                return scanner.fail("the object has more than 1,024 fields");
            }
            let name = scanner.name()?;
            check_utf8(&bytes[name.clone()], name.start)?;
            names.add(&bytes[name.clone()]);
            let list = lists.iter().find(|list| Json(&bytes[name.clone()]).is(list));
            let (is_array, start) = (scanner.peek() == Some(b'['), scanner.at);
            let items = match list {
                Some(list) if is_array => index_items(
                    scanner,
                    scope.then(Fingerprint::of(list.as_bytes())),
                    hints,
                    &mut known_bytes,
                )?,
                _ => checked_value(scanner, 1).map(|()| Vec::new())?,
            };
            fields.push(TopLevelField { name, value: start..scanner.at, items });
            Ok(())
        })?;
        scanner.finish()?;
        Ok(Self { bytes, fields, names, scope, known_bytes })
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// Scans the whole body to count its objects, which predict the memory that it takes to work on it.
    pub fn count_objects(&self) -> usize {
        super::value::count_objects(&self.bytes)
    }

    /// Identifies the caller, so that callers share no cache entries.
    pub fn scope(&self) -> Fingerprint {
        self.scope
    }

    /// Returns how many bytes were not in an earlier body, which predicts the work of reading this one.
    pub fn novel_bytes(&self) -> usize {
        self.bytes.len() - self.known_bytes
    }

    /// The field's value, null where missing.
    #[inline]
    pub fn get(&self, name: &str) -> Json<'_> {
        self.last_named(name).map_or(Json::NULL, |field| self.at(&field.value))
    }

    /// The items of a field that was named to [`Document::parse`].
    pub fn items(&self, name: &str) -> &[Item] {
        self.last_named(name).map_or(&[], |field| &field.items)
    }

    pub fn item(&self, item: &Item) -> Json<'_> {
        self.at(&item.span)
    }

    /// Returns each field's name, value and items, with every copy of a repeated field.
    pub fn fields(&self) -> impl Iterator<Item = (Json<'_>, Json<'_>, &[Item])> {
        self.fields.iter().map(|field| (self.at(&field.name), self.at(&field.value), &field.items[..]))
    }

    #[inline]
    pub fn is_repeated(&self, name: &str) -> bool {
        self.names.seen_twice & NameFilter::bit(name.as_bytes()) != 0 && self.named(name).nth(1).is_some()
    }

    /// Returns the first of these lower-case names that a field has in another letter case.
    pub fn in_other_case<'a>(&self, names: impl Iterator<Item = &'a str> + Clone) -> Option<&'a str> {
        let is_plain = |byte: &u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'"');
        let unusual = self.fields.iter().filter(|field| !self.bytes[field.name.clone()].iter().all(is_plain));
        unusual.filter_map(|field| self.at(&field.name).text()).find_map(|given| {
            // Going through upper case also folds letters such as the long s.
            let folded = given.to_uppercase().to_lowercase();
            names.clone().find(|name| folded == *name && given != *name)
        })
    }

    pub(super) fn span_of(&self, name: &str) -> Option<Range<usize>> {
        self.last_named(name).map(|field| field.value.clone())
    }

    /// Where the last field ends.
    pub(super) fn end_of_fields(&self) -> Option<usize> {
        self.fields.last().map(|field| field.value.end)
    }

    /// Inlined, so that the filter's bit for a constant name is worked out when compiling.
    #[inline]
    fn last_named(&self, name: &str) -> Option<&TopLevelField> {
        if self.names.seen & NameFilter::bit(name.as_bytes()) == 0 { None } else { self.search(name) }
    }

    #[inline(never)]
    fn search(&self, name: &str) -> Option<&TopLevelField> {
        self.named(name).next_back()
    }

    fn named(&self, name: &str) -> impl DoubleEndedIterator<Item = &TopLevelField> {
        self.fields.iter().filter(move |field| self.at(&field.name).is(name))
    }

    fn at(&self, span: &Range<usize>) -> Json<'_> {
        Json(&self.bytes[span.clone()])
    }
}

fn checked_value(scanner: &mut Scanner<'_>, depth: usize) -> Result<(), JsonError> {
    let start = scanner.at;
    scanner.value(depth)?;
    check_utf8(&scanner.bytes[start..scanner.at], start)
}

fn index_items(
    scanner: &mut Scanner<'_>,
    mut prefix: Fingerprint,
    hints: &ItemHints,
    known_bytes: &mut usize,
) -> Result<Vec<Item>, JsonError> {
    let (mut items, mut run) = (Vec::<Item>::new(), None);
    scanner.each_member(b']', |scanner| {
        if items.len() == MAX_ITEMS {
            return scanner.fail("a list has more than 100,000 items");
        }
        // Only an object is sure to end where it did before: `12` also starts `123`.
        let (is_object, start) = (scanner.peek() == Some(b'{'), scanner.at);
        let is_repeat = |&(length, fingerprint): &(usize, Fingerprint)| {
            is_object && scanner.bytes.get(start..start + length).map(Fingerprint::of) == Some(fingerprint)
        };
        let in_run = items.len().checked_sub(ITEMS_BEFORE_RUNS).map(|position| position % RUN_ITEMS);
        if in_run == Some(0) {
            run = hints.runs.get(&prefix);
        }
        run.take_if(|run| !is_repeat(&run[in_run.unwrap_or(0)]));
        let hint = run.as_ref().zip(in_run).map(|(run, position)| run[position]);
        let fingerprint = if let Some((length, fingerprint)) =
            hint.or_else(|| hints.items.get(&prefix).filter(is_repeat))
        {
            scanner.at += length;
            *known_bytes += length;
            fingerprint
        } else {
            checked_value(scanner, 2)?;
            let fingerprint = Fingerprint::of(&scanner.bytes[start..scanner.at]);
            hints.items.insert(prefix, (scanner.at - start, fingerprint));
            fingerprint
        };
        prefix = prefix.then(fingerprint);
        items.push(Item { span: start..scanner.at, fingerprint, prefix });
        if run.is_none() && in_run == Some(RUN_ITEMS - 1) {
            let first = items.len() - RUN_ITEMS;
            let hint = |at: usize| (items[first + at].span.len(), items[first + at].fingerprint);
            hints.runs.insert(items[first - 1].prefix, std::array::from_fn(hint));
        }
        Ok(())
    })?;
    Ok(items)
}

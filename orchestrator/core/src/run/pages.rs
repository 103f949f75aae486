//! Shows a model a large result, either one page at a time or as the passages around a search text.

use std::borrow::Cow;
use std::fmt::Write;

use regex::RegexBuilder;
use serde_json::json;

use super::{Json, RunError, Slot};

/// The built-in tool that reads the pages after the first.
pub const READ_RESULT: &str = "read_result";
pub const DEFAULT_PAGE_BYTES: usize = 32 << 10;

/// How much text is shown on each side of a match.
const CONTEXT_BYTES: usize = 200;

pub struct ResultText<'a> {
    slot: &'a Slot,
    text: Cow<'a, str>,
    page_bytes: usize,
}

impl<'a> ResultText<'a> {
    /// A string is shown as it is, and any other value as JSON.
    pub fn new(slot: &'a Slot, result: &'a Json, page_bytes: usize) -> Self {
        let text = result.as_str().filter(|text| !text.is_empty());
        Self { slot, text: text.map_or_else(|| result.to_string().into(), Cow::Borrowed), page_bytes }
    }

    pub fn is_large(&self) -> bool {
        self.text.len() > self.page_bytes
    }

    pub fn into_whole(self) -> String {
        self.text.into_owned()
    }

    pub fn page(&self, offset: usize) -> Result<String, RunError> {
        let (start, size) = (self.start_at(offset)?, self.text.len());
        let end = self.text.floor_char_boundary(start + self.page_bytes);
        let rest = if end < size {
            let next = json!({"result": self.slot.to_string(), "offset": end});
            format!("For the next page, call {READ_RESULT} with {next}. To find a text in it, give `search`.")
        } else {
            "This is its last page.".to_owned()
        };
        let page = &self.text[start..end];
        Ok(format!(
            "[orkas] Result {} has {size} bytes, and these are bytes {start} to {end}. {rest}\n\n{page}",
            self.slot
        ))
    }

    /// Returns as many passages from `offset` on as fit on a page. The search ignores letter case, and also finds the
    /// text in its JSON-escaped form.
    pub fn search(&self, query: &str, offset: usize) -> Result<String, RunError> {
        let start = self.start_at(offset)?;
        let quoted = json!(query).to_string();
        let forms = [&quoted[1..quoted.len() - 1], query].map(regex::escape);
        let pattern = RegexBuilder::new(&forms.join("|")).case_insensitive(true).build();
        let pattern = pattern.map_err(|_| RunError::refused("the search text is too long"))?;
        let (mut passages, mut matches, mut shown_to, mut left_at) = (String::new(), 0, 0, None);
        for found in pattern.find_iter(&self.text[start..]) {
            matches += 1;
            let (from, to) = (start + found.start(), start + found.end());
            if to <= shown_to || left_at.is_some() {
                continue;
            }
            let passage_start = self.text.floor_char_boundary(from.saturating_sub(CONTEXT_BYTES));
            let passage = &self.text[passage_start..self.text.ceil_char_boundary(to + CONTEXT_BYTES)];
            if !passages.is_empty() && passages.len() + passage.len() > self.page_bytes {
                left_at = Some(from);
                continue;
            }
            shown_to = passage_start + passage.len();
            write!(passages, "\n\n[offset {passage_start}] {passage}").ok();
        }
        let rest =
            left_at.map(|at| format!(" For those that are not shown, search again with `offset` {at}."));
        Ok(format!(
            "[orkas] Result {} has {} bytes. Matches from offset {start} on: {matches}.{}{passages}",
            self.slot,
            self.text.len(),
            rest.unwrap_or_default()
        ))
    }

    fn start_at(&self, offset: usize) -> Result<usize, RunError> {
        if offset >= self.text.len() {
            let cause = format!("result {} has only {} bytes", self.slot, self.text.len());
            return Err(RunError::refused(cause));
        }
        Ok(self.text.floor_char_boundary(offset))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn number_after(text: &str, words: &str) -> Option<usize> {
        text.split_once(words)?.1.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
    }

    #[test]
    fn following_the_pages_gives_the_whole_text_once() {
        let (slot, whole) = (Slot::step(1, Some(0)), "añ€😀\n".repeat(999));
        let result = Json::new(whole.clone().into());
        let (text, mut read, mut next) = (ResultText::new(&slot, &result, 1024), String::new(), Some(0));
        while let Some(offset) = next {
            let page = text.page(offset).unwrap();
            let (note, content) = page.split_once("\n\n").unwrap();
            assert!(note.contains("has 10989 bytes") && content.len() <= 1024, "{note}");
            read += content;
            next = number_after(note, "\"offset\":");
        }
        assert_eq!(read, whole);
        assert_eq!(text.page(10989), Err(RunError::refused("result step1[0] has only 10989 bytes")));
    }

    #[test]
    fn a_search_finds_text_that_json_escapes() {
        let result = Json::new(json!({"text": "say \"Hi there\"\nÜber\tC:\\tmp"}));
        let slot = Slot::step(1, Some(0));
        let text = ResultText::new(&slot, &result, 1024);
        for query in ["\"hi there\"", "\"\nüber\t", r"C:\tmp", r"C:\\tmp", r#""text":"say"#, "say"] {
            assert_eq!(number_after(&text.search(query, 0).unwrap(), "on: "), Some(1), "{query}");
        }
    }

    #[test]
    fn following_a_search_shows_every_match() {
        let rows: Vec<_> =
            (0..50).map(|n| json!({"pad": "é".repeat(300), "code": format!("Öl (x{n})")})).collect();
        let (slot, result) = (Slot::step(1, Some(0)), Json::new(rows.into()).shared());
        let (text, mut shown, mut next) = (ResultText::new(&slot, &result, 1024), String::new(), Some(0));
        while let Some(offset) = next {
            let page = text.search("öL (X", offset).unwrap();
            next = number_after(&page, "with `offset` ");
            shown += &page;
        }
        assert_eq!(number_after(&shown, "on: "), Some(50));
        assert!((0..50).all(|n| shown.matches(&format!("Öl (x{n})")).count() == 1));
        assert!(text.search("absent", 0).unwrap().ends_with("on: 0."));
    }
}

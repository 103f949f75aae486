//! The Markdown pages and the Rust sources, as the other modules search them.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

use crate::harness::binary::workspace;

pub type Names = BTreeSet<String>;

pub struct Page {
    /// From the repository's root.
    pub name: String,
    pub text: String,
    /// The text outside fenced blocks.
    pub prose: String,
    /// Every word that is set as code, in a span or a block.
    pub code_words: Names,
}

impl Page {
    pub fn read(path: &Path) -> Self {
        let text = fs::read_to_string(path).unwrap();
        let prose = Regex::new(r"(?s)```.*?```").unwrap().replace_all(&text, "").into_owned();
        let code = find(r"(?s)```(.*?)```", &text).into_iter().chain(find("`([^`]+)`", &prose));
        let code_words = find(r"([\w-]+)", &code.collect::<Vec<_>>().join(" "));
        Self { name: path.strip_prefix(workspace()).unwrap().display().to_string(), text, prose, code_words }
    }

    pub fn blocks(&self, language: &str) -> Names {
        find(&format!(r"(?s)```{language}\n(.*?)```"), &self.text)
    }

    /// The cells of each table's rows, with the first heading of that table.
    pub fn rows(&self) -> Vec<(&str, Vec<&str>)> {
        let tables = self.prose.split("\n\n").map(str::trim).filter(|block| block.starts_with('|'));
        tables
            .flat_map(|table| {
                let mut rows =
                    table.lines().map(|row| row.split('|').skip(1).map(str::trim).collect::<Vec<_>>());
                let heading = rows.next().unwrap()[0];
                rows.skip(1).map(move |cells| (heading, cells))
            })
            .collect()
    }
}

pub fn pages() -> Vec<Page> {
    let front = ["README.md", "ARCHITECTURE.md"].map(|name| workspace().join(name));
    front.into_iter().chain(files(&workspace().join("docs"), "md")).map(|path| Page::read(&path)).collect()
}

/// What the first group of `pattern` matches on any page.
pub fn in_pages(pattern: &str) -> Names {
    find(pattern, &pages().into_iter().map(|page| page.text).collect::<String>())
}

/// What the first group of `pattern` matches in the Rust files of these folders.
pub fn in_sources(pattern: &str, folders: &[&str]) -> Names {
    let paths = folders.iter().flat_map(|folder| files(&workspace().join(folder), "rs"));
    find(pattern, &paths.map(|path| fs::read_to_string(path).unwrap()).collect::<String>())
}

pub fn find(pattern: &str, text: &str) -> Names {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found[1].to_owned()).collect()
}

#[track_caller]
pub fn assert_none(message: &str, found: impl IntoIterator<Item = impl ToString>) {
    let found: Names = found.into_iter().map(|item| item.to_string()).collect();
    assert!(found.is_empty(), "{message}: {found:#?}");
}

#[track_caller]
pub fn assert_same(in_code: &Names, documented: &Names) {
    assert!(!in_code.is_empty(), "the search of the code found nothing");
    assert_none("not documented", in_code.difference(documented));
    assert_none("documented, but not in the code", documented.difference(in_code));
}

pub fn files(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let paths = paths.flat_map(|path| if path.is_dir() { files(&path, extension) } else { vec![path] });
    paths.filter(|path| path.extension().is_some_and(|found| found == extension)).collect()
}

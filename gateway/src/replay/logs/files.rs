//! Finds the logs in a folder, and opens them.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

/// Codex compresses the logs of old sessions.
const COMPRESSED: &str = ".jsonl.zst";
const ENDINGS: [&str; 4] = [".jsonl", ".json", ".ndjson", COMPRESSED];
/// Where Claude Code keeps large results, which may be JSON of any shape.
const RESULTS_FOLDER: &str = "tool-results";

/// The files below `folder` that may be logs, by name, with a session before the folder of its sub-agents.
pub fn find(folder: &Path) -> impl Iterator<Item = Result<PathBuf, walkdir::Error>> + use<> {
    let order = |entry: &DirEntry| (entry.file_type().is_dir(), entry.file_name().to_owned());
    let entries = WalkDir::new(folder).follow_links(true).sort_by_key(order).into_iter();
    let entries = entries.filter_entry(|entry| entry.depth() == 0 || entry.file_name() != RESULTS_FOLDER);
    let may_be_log = |entry: &DirEntry| {
        entry.file_type().is_file() && ENDINGS.iter().any(|ending| ends_with(entry.path(), ending))
    };
    entries.filter(move |entry| entry.as_ref().map_or(true, may_be_log)).map(|entry| Ok(entry?.into_path()))
}

pub fn open(path: &Path) -> io::Result<Box<dyn BufRead>> {
    let file = File::open(path)?;
    if ends_with(path, COMPRESSED) {
        return Ok(Box::new(BufReader::new(zstd::Decoder::new(file)?)));
    }
    Ok(Box::new(BufReader::new(file)))
}

fn ends_with(path: &Path, ending: &str) -> bool {
    path.to_string_lossy().to_lowercase().ends_with(ending)
}

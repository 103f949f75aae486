//! The files that a configuration was read from, with their text, so that a change to any of them is noticed.
//!
//! Files are read by path and compared by content. Unlike events or times, that sees a swapped symlink, a
//! rename and a network file system alike.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::ConfigError;

/// An error is recorded too, so that a missing file is noticed when it appears.
type Text = Result<String, String>;
type Listing = Result<Vec<PathBuf>, String>;

#[derive(Clone, Default, PartialEq)]
pub struct FileSet {
    pub(crate) documents: BTreeMap<PathBuf, Text>,
    secrets: BTreeMap<PathBuf, Text>,
    listings: BTreeMap<PathBuf, Listing>,
}

/// Reads files for one load of a configuration, and records them.
#[derive(Default)]
pub struct FileReader {
    /// These are used instead of the disk, where a writer may have started on the next change.
    settled: FileSet,
    read: FileSet,
}

impl FileReader {
    pub(crate) fn preferring(settled: FileSet) -> Self {
        Self { settled, read: FileSet::default() }
    }

    pub fn finish(self) -> FileSet {
        self.read
    }

    pub fn document(&mut self, path: &Path) -> Result<String, ConfigError> {
        let text = recorded(&mut self.read.documents, &mut self.settled.documents, path, read_file);
        text.map_err(|cause| ConfigError {
            unknown_name: None,
            file: path.display().to_string(),
            line: None,
            key: String::new(),
            cause,
        })
    }

    /// Reads a secret, without a byte order mark or surrounding white space.
    pub(super) fn secret(&mut self, path: &Path) -> Result<String, String> {
        let text = recorded(&mut self.read.secrets, &mut self.settled.secrets, path, read_file)?;
        Ok(text.trim_start_matches('\u{feff}').trim().to_owned())
    }

    /// Lists the YAML and JSON files of a folder in order, or `place` itself if it is not a folder.
    pub fn documents_at(&mut self, place: &Path) -> Result<Vec<PathBuf>, String> {
        recorded(&mut self.read.listings, &mut self.settled.listings, place, list)
    }
}

impl FileSet {
    /// Reads the same files again, and any that are new in their folders.
    pub(crate) fn read_again(&self) -> Self {
        let again = |(path, old): (&PathBuf, &Text)| {
            // A pipe can be read only once.
            let is_pipe = fs::metadata(path).is_ok_and(|found| !found.is_file() && !found.is_dir());
            (path.clone(), if is_pipe { old.clone() } else { read_file(path) })
        };
        let mut now = Self {
            documents: self.documents.iter().map(again).collect(),
            secrets: self.secrets.iter().map(again).collect(),
            listings: self.listings.keys().map(|place| (place.clone(), list(place))).collect(),
        };
        for (place, listing) in &now.listings {
            if self.listings.get(place) != Some(listing) {
                for path in listing.iter().flatten() {
                    now.documents.entry(path.clone()).or_insert_with(|| read_file(path));
                }
            }
        }
        now
    }
}

pub fn is_yaml_or_json(path: &Path) -> bool {
    path.extension()
        .is_some_and(|end| ["yaml", "yml", "json"].iter().any(|known| end.eq_ignore_ascii_case(known)))
}

fn recorded<T: Clone>(
    read: &mut BTreeMap<PathBuf, T>,
    settled: &mut BTreeMap<PathBuf, T>,
    path: &Path,
    from_disk: fn(&Path) -> T,
) -> T {
    read.entry(path.to_owned())
        .or_insert_with(|| settled.remove(path).unwrap_or_else(|| from_disk(path)))
        .clone()
}

fn read_file(path: &Path) -> Text {
    fs::read_to_string(path).map_err(|error| error.to_string())
}

fn list(place: &Path) -> Listing {
    let paths = || {
        if !fs::metadata(place)?.is_dir() {
            return Ok(vec![place.to_owned()]);
        }
        let mut paths =
            fs::read_dir(place)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
        let is_hidden =
            |path: &Path| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        paths.retain(|path| is_yaml_or_json(path) && !is_hidden(path));
        paths.sort();
        Ok(paths)
    };
    paths().map_err(|error: std::io::Error| error.to_string())
}

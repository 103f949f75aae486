//! Reads the named flows and skills. `${NAME}` is left alone in them: a flow is stored with each of its runs.

use std::path::{Path, PathBuf};

use orkas_core::flow::{self, Library};
use orkas_shared::config::{ConfigError, FileReader, Source, read_text};

pub fn read_flow(path: &Path) -> Result<Source, ConfigError> {
    flow::parse(&path.display().to_string(), &read_text(path)?)
}

pub fn load(
    config: &Source,
    base: &Path,
    paths: &[PathBuf],
    files: &mut FileReader,
) -> Result<Library, ConfigError> {
    let mut library = Library::default();
    for (index, path) in paths.iter().enumerate() {
        let path = base.join(path);
        let unreadable =
            |error| config.error_at(&format!("flows[{index}]"), format!("{}: {error}", path.display()));
        for file in files.documents_at(&path).map_err(unreadable)? {
            library.add(flow::parse(&file.display().to_string(), &files.document(&file)?)?)?;
        }
    }
    Ok(library)
}

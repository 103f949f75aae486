//! Helpers that errors of every layer use.

use std::error::Error;
use std::path::{Path, PathBuf};

pub type BoxError = Box<dyn Error + Send + Sync>;

/// An error with the path of the file or folder that it is about.
#[derive(Debug, thiserror::Error)]
#[error("{}: {source}", .path.display())]
pub struct FileError {
    path: PathBuf,
    source: BoxError,
}

impl FileError {
    pub fn at<E: Into<BoxError>>(path: &Path) -> impl FnOnce(E) -> Self {
        move |source| Self { path: path.to_owned(), source: source.into() }
    }
}

/// Returns the innermost cause, such as "Connection refused". The outer ones quote URLs, which may hold secrets.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}

//! Copies a data folder while a daemon works in it. The copy is a data folder itself.
//!
//! Each folder's runs are copied before the rest, so the copy's memory has whatever its runs have written, as it
//! would after a crash.

mod journal;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rusqlite::{Connection, OpenFlags};

use crate::engine::journal::{DATABASE, VALUES};
use crate::error::FileError;
use crate::memory;

/// The copy is written to this folder inside the target, and moved up once it is complete.
const STAGE: &str = "incomplete";
const PRIVATE_FOLDER: u32 = 0o700;
const PRIVATE_FILE: u32 = 0o600;

type Result<T> = std::result::Result<T, BackupError>;

#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    #[error("{} holds no runs and no memory; give the daemon's --data", .0.display())]
    NoData(PathBuf),
    #[error("{} is inside the data folder; choose a place outside it", .0.display())]
    TargetInsideData(PathBuf),
    #[error("{} is not empty; give a new folder", .0.display())]
    TargetNotEmpty(PathBuf),
    #[error("the folder's name is not UTF-8")]
    TargetNotUtf8,
    #[error("runs are deleted faster than they can be copied; raise runs.keep, or stop the daemon first")]
    TooManyDeletions,
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

#[derive(Default)]
pub struct BackupReport {
    pub files: u64,
    pub bytes: u64,
    /// The number of large values that runs refer to but the data folder lacks.
    pub missing_values: usize,
}

/// `has_own_values` means that the daemon's large values are in `data`, and that only its journal refers to them.
pub fn back_up(data: &Path, target: &Path, has_own_values: bool) -> Result<BackupReport> {
    let parts = [DATABASE, VALUES, memory::DATABASE, memory::permanent::FOLDER, memory::short::FOLDER];
    if !parts.iter().any(|part| data.join(part).exists()) {
        return Err(BackupError::NoData(data.to_owned()));
    }
    let is_new = !target.exists();
    create_folder(target).map_err(FileError::at(target))?;
    let stage = target.join(STAGE);
    let outcome = check_target(data, target).and_then(|()| {
        let copied = copy_via_stage(data, &stage, target, has_own_values);
        fs::remove_dir_all(&stage).ok();
        copied
    });
    if outcome.is_err() && is_new {
        fs::remove_dir(target).ok();
    }
    outcome
}

fn check_target(data: &Path, target: &Path) -> Result<()> {
    if target.canonicalize()?.starts_with(data.canonicalize()?) {
        return Err(BackupError::TargetInsideData(target.to_owned()));
    }
    if names_in(target)?.iter().any(|name| name != "lost+found") {
        return Err(BackupError::TargetNotEmpty(target.to_owned()));
    }
    Ok(())
}

fn copy_via_stage(data: &Path, stage: &Path, target: &Path, has_own_values: bool) -> Result<BackupReport> {
    let mut report = BackupReport::default();
    copy_folder(data, stage, has_own_values, &mut report)?;
    sync_folder(stage, &mut report).map_err(FileError::at(stage))?;
    for name in names_in(stage)? {
        fs::rename(stage.join(&name), target.join(&name)).map_err(FileError::at(target))?;
    }
    File::open(target)?.sync_all().map_err(FileError::at(target))?;
    Ok(report)
}

fn copy_folder(from: &Path, to: &Path, has_own_values: bool, report: &mut BackupReport) -> Result<()> {
    create_folder(to).map_err(FileError::at(to))?;
    let is_journal = from.join(DATABASE).is_file();
    if is_journal && has_own_values {
        report.missing_values += journal::copy_with_values(from, to)?.len();
    } else if is_journal {
        copy_database(&from.join(DATABASE), &to.join(DATABASE))?;
    }
    for name in names_in(from)? {
        let (source, copy, name) = (from.join(&name), to.join(&name), name.to_string_lossy());
        if name == DATABASE || (name == VALUES && is_journal && has_own_values) || is_transient(&name) {
            continue;
        }
        if source.is_dir() {
            // Journals in subfolders belong to `orkas run`, and always have their own values.
            copy_folder(&source, &copy, true, report)?;
        } else if name.ends_with(".db") {
            copy_database(&source, &copy)?;
        } else {
            copy_file(&source, &copy)?;
        }
    }
    Ok(())
}

/// Matches locks, SQLite's logs, partly written files, the runs of `orkas eval` and crash records.
fn is_transient(name: &str) -> bool {
    [".lock", ".db-wal", ".db-shm", ".db-journal", ".tmp"].iter().any(|end| name.ends_with(end))
        || name.contains('#')
        || ["pending", "eval", "crashes", "lost+found"].contains(&name)
}

/// Lists a folder in sorted order, so permanent memory's index is copied first, then its log, then its texts.
///
/// A listing can miss a new file yet show a later one, which would leave a gap in that log. So the folder is listed
/// twice, and the second listing is cut off at the last name of the first.
fn names_in(folder: &Path) -> Result<BTreeSet<OsString>> {
    let list = || match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(BTreeSet::new()),
        files => files?.map(|file| Ok(file?.file_name())).collect::<io::Result<_>>(),
    };
    let (first, mut second) =
        (list().map_err(FileError::at(folder))?, list().map_err(FileError::at(folder))?);
    second.retain(|name| first.last().is_some_and(|last| name <= last));
    Ok(second)
}

/// Copies a consistent snapshot, without the file's free pages.
fn copy_database(from: &Path, to: &Path) -> Result<()> {
    create_file(to).map_err(FileError::at(to))?;
    let name = to.to_str().ok_or(BackupError::TargetNotUtf8)?;
    let database =
        Connection::open_with_flags(from, OpenFlags::SQLITE_OPEN_READ_ONLY).map_err(FileError::at(from))?;
    crate::sqlite::overwrite_deleted(&database).map_err(FileError::at(from))?;
    Ok(database.execute("VACUUM INTO ?", [name]).map(drop).map_err(FileError::at(from))?)
}

/// Returns false if the source no longer exists.
fn copy_file(from: &Path, to: &Path) -> Result<bool> {
    let mut source = match File::open(from) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
        source => source.map_err(FileError::at(from))?,
    };
    create_file(to).and_then(|mut copy| io::copy(&mut source, &mut copy)).map_err(FileError::at(to))?;
    Ok(true)
}

fn sync_folder(folder: &Path, report: &mut BackupReport) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            sync_folder(&path, report)?;
        } else {
            let file = File::open(path)?;
            file.sync_all()?;
            report.files += 1;
            report.bytes += file.metadata()?.len();
        }
    }
    File::open(folder)?.sync_all()
}

fn create_folder(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(PRIVATE_FOLDER).create(folder)
}

fn create_file(path: &Path) -> io::Result<File> {
    path.parent().into_iter().try_for_each(create_folder)?;
    File::options().write(true).create_new(true).mode(PRIVATE_FILE).open(path)
}

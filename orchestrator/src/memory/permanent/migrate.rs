//! Copies permanent memory change by change, so that versions, proposals and the audit trail stay as they were.

use std::collections::HashSet;
use std::path::Path;

use super::FOLDER;
use super::change::{Act, Change};
use super::log::Log;
use super::objects::Objects;
use crate::location::Location;
use crate::memory::{MemoryError, Result};

/// Gives the number of changes, all of which were read back.
pub async fn migrate(data: &Path, to: &Location) -> Result<usize> {
    let (source, target) = (read(&Location::Folder(data.join(FOLDER))).await?, read(to).await?);
    let changes = source.index().changes().to_vec();
    let differs = || {
        MemoryError::Conflict(format!("{to} holds another history of permanent memory; choose an empty path"))
    };
    if target.index().changes().iter().zip(&changes).any(|(theirs, ours)| !is_same(theirs, ours)) {
        return Err(differs());
    }
    let held = target.index().changes().len();
    for change in changes.iter().skip(held) {
        let text = source.text(&change.id).await?;
        if !target.append(change, text.as_ref().map(|text| text.whole.as_str())).await? {
            return Err(differs());
        }
    }

    let copy = read(to).await?;
    let copied = copy.index().changes().to_vec();
    if copied.len() < changes.len()
        || copied.iter().zip(&changes).any(|(theirs, ours)| !is_same(theirs, ours))
    {
        return Err(differs());
    }
    let mut erased = HashSet::new();
    for (place, change) in copied.iter().enumerate().rev() {
        let document = (&change.scope, &change.name);
        if change.act == Act::Erased {
            erased.insert(document);
            copy.erase_reasons(&change.scope, &change.name).await?;
        } else if erased.contains(&document) {
            copy.erase_text(&change.id).await?;
        } else if place < changes.len() {
            let (ours, theirs) = (source.text(&change.id).await?, copy.text(&change.id).await?);
            if ours.as_ref().map(|text| &text.whole) != theirs.as_ref().map(|text| &text.whole) {
                let cause =
                    format!("{to} has lost or changed a text of {:?} in {}", change.name, change.scope);
                return Err(MemoryError::Storage(cause));
            }
        }
    }
    Ok(changes.len())
}

/// Either side may have erased a reason since.
fn is_same(theirs: &Change, ours: &Change) -> bool {
    let mut both = [theirs.clone(), ours.clone()];
    both.iter_mut().for_each(Change::erase_reason);
    both[0] == both[1]
}

async fn read(place: &Location) -> Result<Log> {
    let log = Log::new(Objects::open(place)?);
    log.probe().await?;
    log.catch_up().await.map(|()| log)
}

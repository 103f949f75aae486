//! Copies permanent memory change by change, so that versions, proposals and the audit trail stay as they were.

use std::collections::HashSet;
use std::path::Path;

use super::FOLDER;
use super::change::{DocumentAction, DocumentChange};
use super::log::ChangeLog;
use super::objects::Objects;
use crate::location::Location;
use crate::memory::{MemoryConflictError, MemoryStorageError, Result, storage};

/// Returns the number of changes, all of which were read back and verified.
pub async fn migrate(data: &Path, to: &Location) -> Result<usize> {
    let (source, target) = (read(&Location::Folder(data.join(FOLDER))).await?, read(to).await?);
    let changes = source.index().changes().to_vec();
    let differs = || MemoryConflictError::OtherHistory { location: to.to_string() }.into();
    if target.index().changes().iter().zip(&changes).any(|(theirs, ours)| !is_same(theirs, ours)) {
        return Err(differs());
    }
    let copied_before = target.index().changes().len();
    for change in changes.iter().skip(copied_before) {
        let text = source.text(&change.id).await?;
        if !target.append(change, text.as_ref().map(|text| text.content.as_str())).await? {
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
    for (position, change) in copied.iter().enumerate().rev() {
        let document = (&change.scope, &change.name);
        if change.action == DocumentAction::Erased {
            erased.insert(document);
            copy.erase_reasons(&change.scope, &change.name).await?;
        } else if erased.contains(&document) {
            copy.erase_text(&change.id).await?;
        } else if position < changes.len() {
            let (ours, theirs) = (source.text(&change.id).await?, copy.text(&change.id).await?);
            if ours.as_ref().map(|text| &text.content) != theirs.as_ref().map(|text| &text.content) {
                let (name, scope) = (change.name.clone(), change.scope.clone());
                return Err(storage(MemoryStorageError::TextDiffers {
                    location: to.to_string(),
                    name,
                    scope,
                }));
            }
        }
    }
    Ok(changes.len())
}

/// Reasons are ignored, because either side may have erased one since the copy.
fn is_same(theirs: &DocumentChange, ours: &DocumentChange) -> bool {
    let mut both = [theirs.clone(), ours.clone()];
    both.iter_mut().for_each(DocumentChange::erase_reason);
    both[0] == both[1]
}

async fn read(location: &Location) -> Result<ChangeLog> {
    let log = ChangeLog::new(Objects::open(location)?);
    log.probe().await?;
    log.catch_up().await.map(|()| log)
}

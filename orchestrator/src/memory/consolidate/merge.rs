//! Merges claims into the stored facts. A repeated claim adds its sources to the existing item. When two facts
//! disagree, the one said later supersedes the other, whichever was stored first.

use jiff::Timestamp;

use super::digest::{Claim, ClaimRelation};
use crate::memory::store::ItemChange;
use crate::memory::{Item, Kind};

/// A current fact or event.
pub struct KnownItem {
    pub item: Item,
    /// When it was last said.
    pub last_said: Timestamp,
}

pub fn merge(claims: Vec<Claim>, mut known: Vec<KnownItem>) -> ItemChange {
    let mut change = ItemChange::default();
    for Claim { item, relation } in claims {
        let conflicts = |old: &KnownItem| {
            let shares_topic = item.topic.is_some() && old.item.topic == item.topic;
            let is_named = matches!(&relation, ClaimRelation::Replaces(id) if *id == old.item.id);
            item.kind == Kind::Fact && old.item.kind == Kind::Fact && (shares_topic || is_named)
        };
        let text = normalize(&item.text);
        let is_same = |old: &&mut KnownItem| old.item.kind == item.kind && normalize(&old.item.text) == text;
        if let Some(same) = known.iter_mut().find(is_same) {
            same.last_said = same.last_said.max(item.at);
            let id = same.item.id.clone();
            let is_outdated =
                |old: &mut KnownItem| old.item.id != id && conflicts(old) && old.last_said <= item.at;
            change.supersede.extend(known.extract_if(.., is_outdated).map(|old| (old.item.id, id.clone())));
            change.merge.push((id, item.sources));
            continue;
        }
        if let ClaimRelation::Denies(denied) = &relation
            && known.iter().any(|old| conflicts(old) && normalize(&old.item.text) != normalize(denied))
        {
            // "I no longer live in Paris" adds nothing once it is known that she lives in Berlin.
            continue;
        }
        match known.iter().find(|old| conflicts(old) && old.last_said > item.at) {
            Some(newer) => change.supersede.push((item.id.clone(), newer.item.id.clone())),
            None => {
                let replaced = known.extract_if(.., |old| conflicts(old));
                change.supersede.extend(replaced.map(|old| (old.item.id, item.id.clone())));
                known.push(KnownItem { last_said: item.at, item: item.clone() });
            }
        }
        change.add.push(item);
    }
    change
}

/// Removes case, extra spaces and trailing punctuation. Other symbols stay, because C is not C++.
fn normalize(text: &str) -> String {
    let words = text.split_whitespace().map(|word| word.trim_end_matches(['.', ',', '!', '。', '！']));
    words.collect::<Vec<_>>().join(" ").to_lowercase()
}

//! Entries of the audit log, and what is left of one after its run is erased.

use orkas_core::run::{Entry, RunId};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Replaces the text fields that an entry requires.
const ERASED: &str = "erased";

/// The fields of an entry that never contain text from a user, a tool or a model.
const SAFE_FIELDS: [&str; 12] =
    ["seq", "at", "type", "slot", "attempt", "action", "status", "usage", "until", "by", "export", "tokens"];

/// A run's entry in the audit log.
#[derive(Serialize, Deserialize)]
pub struct AuditEntry {
    pub run: RunId,
    /// Who started the run. `None` if its start is unreadable.
    pub caller: Option<String>,
    /// Who erased the run, and with it this entry's text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub erased_by: Option<String>,
    #[serde(flatten)]
    pub entry: Entry,
}

/// Removes all text from a packed entry, without reading its large values. Returns `None` for a run's first entry.
pub fn redact(packed: &str) -> Option<Entry> {
    let mut original: Value = serde_json::from_str(packed.lines().next()?).ok()?;
    let fields = original.as_object_mut()?;
    let mut kept = Value::from_iter(SAFE_FIELDS.iter().filter_map(|name| fields.remove_entry(*name)));
    for name in ["input", "output", "args"] {
        kept[name] = Value::Null;
    }
    if let Some(kind) = original["error"].get("kind") {
        kept["error"] = serde_json::json!({"kind": kind, "cause": ERASED});
    }
    if let Some(kind) = original["wait"].get("for") {
        kept["wait"] = serde_json::json!({"for": kind, "cause": ERASED, "question": ERASED});
    }
    serde_json::from_value(kept).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_redacted_entry_keeps_everything_but_its_text() {
        let (slot, error) = (json!({"node": "pay"}), json!({"kind": "failed", "cause": "SECRET"}));
        let action = json!({"kind": "tool", "tool": "refund", "domain": "business_write"});
        for mut entry in [
            json!({"type": "started", "slot": slot, "attempt": 1, "action": action, "input": ["SECRET"]}),
            json!({"type": "retrying", "slot": slot, "error": error, "usage": {}, "until": 9}),
            json!({"type": "waiting", "slot": slot, "wait": {"for": "decision", "cause": "SECRET"}}),
            json!({"type": "answered", "slot": slot, "by": "ann", "later_field": "SECRET"}),
            json!({"type": "ended", "slot": slot, "status": "failed", "output": "SECRET", "error": error}),
            json!({"type": "run_ended", "status": "cancelled", "output": "SECRET", "error": error}),
        ] {
            (entry["seq"], entry["at"]) = (2.into(), 3.into());
            let kept = json!(redact(&format!("{entry}\n{{}}")).unwrap());
            assert!(!kept.to_string().contains("SECRET"), "{kept}");
            for name in ["type", "slot", "action", "status", "by", "at"] {
                assert_eq!(kept[name], entry[name], "{name} of {entry}");
            }
        }
    }
}

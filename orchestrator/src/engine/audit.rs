//! What erasing runs takes and gives, and what it leaves in the audit log.

use orkas_core::run::{Entry, RunId};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Stands where an erased entry must have some text.
const ERASED: &str = "erased";

/// The fields of an entry that hold nothing which a user, a tool or a model wrote.
const FACTS: [&str; 12] =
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

/// A packed entry without its text. It reads no large value. `None` for a run's start, which is all text.
pub fn redact(packed: &str) -> Option<Entry> {
    let mut whole: Value = serde_json::from_str(packed.lines().next()?).ok()?;
    let fields = whole.as_object_mut()?;
    let mut facts = Value::from_iter(FACTS.iter().filter_map(|name| fields.remove_entry(*name)));
    for name in ["input", "output", "args"] {
        facts[name] = Value::Null;
    }
    if let Some(kind) = whole["error"].get("kind") {
        facts["error"] = serde_json::json!({"kind": kind, "cause": ERASED});
    }
    if let Some(kind) = whole["wait"].get("for") {
        facts["wait"] = serde_json::json!({"for": kind, "cause": ERASED, "question": ERASED});
    }
    serde_json::from_value(facts).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_entry_keeps_its_facts_and_loses_its_text() {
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

use jiff::Timestamp;

use crate::memory::Item;

/// Builds a turn that Ann said on this day of March 2026.
pub fn turn(id: &str, day: u32, text: &str) -> Item {
    Item {
        id: id.into(),
        text: text.into(),
        at: format!("2026-03-{day:02}T10:00:00Z").parse::<Timestamp>().unwrap(),
        session: Some(format!("day {day}")),
        role: Some("user".into()),
        name: Some("Ann".into()),
        sources: vec![id.into()],
        ..Item::default()
    }
}

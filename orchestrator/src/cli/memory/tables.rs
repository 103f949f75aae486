//! Formats memory items as tables for a terminal.

use orkas_shared::terminal::{table, visible};

use crate::cli::text::{brief, heading, lines};
use crate::memory::amend::ForgetPreview;
use crate::memory::browse::{ItemDetail, ItemPage, ScopePage};
use crate::memory::{Hit, Item, Kind};

pub fn scopes(page: &ScopePage) -> String {
    titled_table("SCOPE ITEMS", page.scopes.iter().map(|one| vec![one.scope.clone(), one.items.to_string()]))
}

pub fn hits(hits: &[Hit]) -> String {
    let scored = |hit: &Hit| [vec![format!("{:.2}", hit.score)], row(&hit.item)].concat();
    titled_table("SCORE ID KIND DATE TEXT", hits.iter().map(scored))
}

pub fn items(page: &ItemPage) -> String {
    titled_table("ID KIND DATE TEXT", page.items.iter().map(row)) + &more(page)
}

pub fn events(page: &ItemPage) -> String {
    let row = |event: &Item| {
        vec![event.id.clone(), event.topic.clone().unwrap_or_default(), day(event), short_text(event)]
    };
    titled_table("ID KIND DATE TEXT", page.items.iter().map(row)) + &more(page)
}

pub fn detail(ItemDetail { item, sources, derived_from, history }: &ItemDetail) -> String {
    let used = item.used_at.map(|at| format!("{} times, last at {at:.0}", item.uses));
    let fields = [
        (item.kind.as_str(), Some(item.id.clone())),
        ("at", Some(format!("{:.0}", item.at))),
        ("topic", item.topic.clone()),
        ("session", item.session.clone()),
        ("role", item.role.clone()),
        ("name", item.name.clone()),
        ("used", used),
        ("superseded by", item.superseded_by.clone()),
    ];
    let fields = fields.into_iter().filter_map(|(name, value)| Some(vec![name.to_owned(), value?]));
    let shown = format!("{}\n\n{}", lines(&item.text), table(fields.collect(), usize::MAX));
    let history = if history.len() > 1 { &history[..] } else { &[] };
    shown + &sections(&[("Sources", sources), ("Made from", derived_from), ("History", history)])
}

pub fn forget_preview(ForgetPreview { erased, kept }: &ForgetPreview) -> String {
    let lists =
        sections(&[("This would be erased", erased), ("This would stay, and may say the same", kept)]);
    lists.trim_start().to_owned()
}

/// Formats each list that is not empty, after a blank line and its title.
fn sections(lists: &[(&str, &[Item])]) -> String {
    let mut shown = String::new();
    for (title, items) in lists.iter().filter(|(_, items)| !items.is_empty()) {
        shown += &format!("\n{title}\n{}", table(items.iter().map(row).collect(), usize::MAX));
    }
    shown
}

fn titled_table(titles: &str, rows: impl Iterator<Item = Vec<String>>) -> String {
    table([heading(titles)].into_iter().chain(rows).collect(), usize::MAX)
}

fn row(item: &Item) -> Vec<String> {
    vec![item.id.clone(), item.kind.as_str().to_owned(), day(item), short_text(item)]
}

fn day(item: &Item) -> String {
    item.at.strftime("%F").to_string()
}

fn short_text(item: &Item) -> String {
    let text = brief(item.text.strip_prefix(&format!("{}: ", day(item))).unwrap_or(&item.text));
    match item.name.as_ref().or(item.role.as_ref()) {
        _ if item.superseded_by.is_some() => format!("(superseded) {text}"),
        Some(speaker) if item.kind == Kind::Turn => format!("{speaker}: {text}"),
        _ => text,
    }
}

fn more(page: &ItemPage) -> String {
    let next = page.next.as_ref().map(|id| format!("more: --after {}\n", visible(id)));
    let waiting =
        (page.unconsolidated > 0).then(|| format!("sessions to consolidate: {}\n", page.unconsolidated));
    next.into_iter().chain(waiting).collect()
}

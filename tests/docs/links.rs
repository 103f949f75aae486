//! Links, and the paths that pages name.

use std::fs;

use super::manual::{Page, assert_none, find, in_pages, pages};
use crate::harness::binary::workspace;

const LINK: &str = r#"(?:\]\(|src=")([^)":]+)[)"]"#;

/// The anchor that GitHub gives a heading.
fn anchor(heading: &str) -> String {
    let kept = heading.chars().filter(|c| c.is_alphanumeric() || " -_".contains(*c));
    kept.collect::<String>().to_lowercase().replace(' ', "-")
}

fn resolves(page: &Page, link: &str) -> bool {
    let (file, fragment) = link.split_once('#').unwrap_or((link, ""));
    let here = workspace().join(&page.name);
    let path = if file.is_empty() { here } else { here.with_file_name(file) };
    let headings = || find(r"(?m)^#+ (.+)$", &Page::read(&path).prose);
    path.exists() && (fragment.is_empty() || headings().iter().any(|heading| anchor(heading) == fragment))
}

#[test]
fn every_link_reaches_its_file_and_heading() {
    let mut broken = Vec::new();
    for page in pages() {
        let links = find(LINK, &page.prose).into_iter().filter(|link| !resolves(&page, link));
        broken.extend(links.map(|link| format!("{}: {link}", page.name)));
    }
    assert_none("broken links", broken);
}

#[test]
fn the_readme_links_to_every_page() {
    let linked = find(LINK, &Page::read(&workspace().join("README.md")).prose);
    let names = pages().into_iter().map(|page| page.name).filter(|name| name != "README.md");
    assert_none("not linked", names.filter(|name| !linked.contains(name)));
}

#[test]
fn every_file_and_make_target_that_a_page_names_exists() {
    let paths = in_pages(
        r"[ `]((?:benches|charts|config|gateway|orchestrator|scripts|shared|tests)/[a-z_./-]*)[ `\n]",
    );
    assert_none("no such file", paths.iter().filter(|path| !workspace().join(path).exists()));
    let targets = find(r"(?m)^([a-z-]+):", &fs::read_to_string(workspace().join("Makefile")).unwrap());
    assert_none("no such target", in_pages(r"(?m)(?:^|`)make ([a-z-]+)").difference(&targets));
}

#[test]
fn the_map_has_every_module_and_no_other() {
    let map = Page::read(&workspace().join("ARCHITECTURE.md")).prose;
    let (gateway, orchestrator) = map.split_once("\n## Orchestrator").unwrap();
    let gateway = gateway.split_once("\n## Gateway").unwrap().1;
    for (part, program) in [(gateway, "gateway"), (orchestrator, "orchestrator")] {
        let named = find(r"`([a-z_/]+(?:/|\.rs|\.lua))`", part);
        let roots = ["src", "core/src"].map(|root| workspace().join(program).join(root));
        let is_there =
            |name: &str| roots.iter().any(|root| root.join(name).exists()) || workspace().join(name).exists();
        assert_none("on the map, but not there", named.iter().filter(|name| !is_there(name)));
        let entries = roots.iter().flat_map(fs::read_dir).flatten().map(|entry| entry.unwrap());
        let folders = entries.filter(|entry| entry.path().is_dir());
        let folders = folders.map(|entry| format!("{}/", entry.file_name().display()));
        assert_none("not on the map", folders.filter(|folder| !named.contains(folder)));
    }
}

use serde_json::json;
use tempfile::TempDir;

use super::*;

/// Opens sessions that read the runtime's clock, which a test can advance.
fn short(data: &TempDir) -> ShortTerm {
    thread_local!(static START: Instant = Instant::now());
    let mut files = Files::under(data.path());
    files.clock = || START.with(Instant::elapsed).as_millis() as u64;
    ShortTerm::with_files(&ShortTermConfig { turns: 3, ..ShortTermConfig::default() }, files).unwrap()
}

/// Returns the contents of all the files in the folder.
fn stored(folder: &Path) -> String {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths
        .map(|path| if path.is_dir() { stored(&path) } else { std::fs::read_to_string(path).unwrap() })
        .collect()
}

fn turns(ids: &str) -> Vec<Item> {
    ids.chars().map(|id| Item { id: id.into(), text: id.into(), ..Item::default() }).collect()
}

async fn ids(short: &ShortTerm, scope: &Scope) -> String {
    short.session(scope, "s").await.unwrap().turns.into_iter().map(|turn| turn.id).collect()
}

fn edit(edit: serde_json::Value) -> Edit {
    serde_json::from_value(edit).unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_session_keeps_its_last_turns_until_it_has_been_idle_for_half_an_hour() {
    let data = TempDir::new().unwrap();
    let (short, ann) = (short(&data), "ann".parse().unwrap());
    short.add_turns(&ann, "s", &turns("ab")).await.unwrap();
    tokio::time::advance(Duration::from_mins(29)).await;
    short.add_turns(&ann, "s", &turns("bcd")).await.unwrap();
    tokio::time::advance(Duration::from_mins(29)).await;
    assert_eq!(ids(&short, &ann).await, "bcd");
    tokio::time::advance(Duration::from_mins(1)).await;
    assert_eq!(ids(&short, &ann).await, "");
    short.files.sweep().await.unwrap();
    assert_eq!(stored(data.path()), "");
}

#[tokio::test]
async fn two_processes_share_a_session_and_lose_no_edit() {
    let data = TempDir::new().unwrap();
    let (one, other, ann) = (short(&data), short(&data), "ann".parse().unwrap());
    let push = async |short: &ShortTerm, name: &str| {
        for n in 0..20 {
            short.edit(&ann, "s", &format!("{name}{n}"), &edit(json!({"push": name}))).await.unwrap();
        }
    };
    tokio::join!(push(&one, "one"), push(&other, "other"));
    assert_eq!(short(&data).session(&ann, "s").await.unwrap().tasks.len(), 40);
}

#[tokio::test(start_paused = true)]
async fn what_is_forgotten_leaves_the_folder_even_from_an_expired_session() {
    let data = TempDir::new().unwrap();
    let ann = "ann".parse().unwrap();
    short(&data).add_turns(&ann, "old", &turns("§")).await.unwrap();
    tokio::time::advance(Duration::from_mins(31)).await;
    short(&data).add_turns(&ann, "s", &turns("§¶")).await.unwrap();

    short(&data).forget(&ann, &["§".to_owned()]).await.unwrap();
    assert!(stored(data.path()).contains('¶') && !stored(data.path()).contains('§'));
    short(&data).forget_scope(&ann).await.unwrap();
    assert_eq!(stored(data.path()), "");
}

#[tokio::test]
async fn two_scopes_with_the_same_session_share_nothing() {
    let data = TempDir::new().unwrap();
    let (short, ann, bob) = (short(&data), "ann".parse().unwrap(), "bob".parse().unwrap());
    short.add_turns(&ann, "s", &turns("ab")).await.unwrap();
    short.add_turns(&bob, "s", &turns("ac")).await.unwrap();
    short.forget(&ann, &["a".to_owned()]).await.unwrap();
    assert_eq!((ids(&short, &ann).await, ids(&short, &bob).await), ("b".into(), "ac".into()));
    short.forget_scope(&bob).await.unwrap();
    assert_eq!((ids(&short, &ann).await, ids(&short, &bob).await), ("b".into(), "".into()));
}

#[tokio::test]
async fn an_edit_is_applied_once_and_one_that_is_too_large_not_at_all() {
    let data = TempDir::new().unwrap();
    let (short, ann) = (short(&data), "ann".parse().unwrap());
    for (key, change) in [
        ("1", json!({"push": "trip", "set": {"city": "Rome", "days": 3}})),
        ("2", json!({"push": "hotel"})),
        ("3", json!({"pop": true, "set": {"days": null}})),
        ("3", json!({"pop": true})),
    ] {
        short.edit(&ann, "s", key, &edit(change)).await.unwrap();
    }
    let huge = edit(json!({"pop": true, "set": {"text": "x".repeat(70_000)}}));
    assert!(matches!(short.edit(&ann, "s", "4", &huge).await, Err(MemoryError::Invalid(_))));
    let session = json!(short.session(&ann, "s").await.unwrap());
    assert_eq!(session, json!({"turns": [], "tasks": ["trip"], "variables": {"city": "Rome"}}));
}

#[test]
fn a_setting_out_of_its_range_is_named() {
    let wrong =
        [("turns", json!(201)), ("ttl", json!("0s")), ("timeout", json!("0s")), ("timeout", json!("11s"))];
    for (key, value) in wrong {
        let config: ShortTermConfig = serde_json::from_value(json!({key: value})).unwrap();
        let error = config.check(&Source::of_tree("orkas.yaml", json!({}))).unwrap_err();
        assert_eq!(error.key, format!("memory.short_term.{key}"));
    }
}

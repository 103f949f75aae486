use futures_util::future::try_join_all;
use tempfile::TempDir;

use super::*;

fn open(folder: &TempDir) -> Permanent {
    Permanent::open(None, folder.path()).unwrap()
}

fn by(caller: &str) -> Author {
    Author { caller: caller.to_owned(), run: None }
}

fn ann() -> Scope {
    "ann".parse().unwrap()
}

fn content(kind: DocumentKind, text: &str) -> Content {
    Content { kind, text: text.to_owned() }
}

fn rule(text: &str) -> Content {
    content(DocumentKind::Rule, text)
}

fn suggestion(name: &str, text: &str) -> ProposalRequest {
    ProposalRequest { name: name.to_owned(), kind: DocumentKind::Rule, text: text.to_owned() }
}

fn texts(versions: Result<Vec<DocumentVersion>>) -> Vec<String> {
    versions.unwrap().into_iter().map(|version| version.text.unwrap_or("erased".into())).collect()
}

#[tokio::test]
async fn replicas_that_race_give_each_version_its_own_number_and_a_start_reads_pages() {
    let (folder, ann) = (TempDir::new().unwrap(), ann());
    let replicas = [open(&folder), open(&folder)];
    let rules: Vec<_> = (0..260).map(|n| rule(&n.to_string())).collect();
    for pair in rules.chunks(2) {
        let writes =
            replicas.iter().zip(pair).map(|(replica, rule)| replica.write(by("a"), &ann, "tone", rule));
        try_join_all(writes).await.unwrap();
    }
    std::fs::remove_file(folder.path().join("permanent/v1/log/0000000007.json")).unwrap();

    let versions = open(&folder).versions(&ann, "tone", u32::MAX, 1000).await.unwrap();

    assert!(versions.iter().map(|it| it.version).eq((1..=260).rev()));
    assert_eq!(versions.iter().filter(|it| it.in_force).count(), 1);
}

#[tokio::test]
async fn the_same_text_however_it_was_saved_makes_no_new_version() {
    let folder = TempDir::new().unwrap();
    let memory = open(&folder);
    for text in ["Be brief.\nBe kind.", "\u{feff}Be brief.\r\nBe kind.\r\n\r\n"] {
        assert_eq!(memory.write(by("a"), &ann(), "tone", &rule(text)).await.unwrap().version, 1);
    }
}

#[tokio::test]
async fn a_proposal_is_made_once_and_cannot_undo_a_change_that_came_after_it() {
    let (folder, ann) = (TempDir::new().unwrap(), ann());
    let memory = open(&folder);
    for _ in 0..2 {
        memory.propose(by("agent"), Some("p1"), &ann, suggestion("tone", "Shout.")).await.unwrap();
    }
    assert_eq!(memory.proposals(|_| true, 9).await.unwrap().len(), 1);
    memory.write(by("admin"), &ann, "tone", &rule("Whisper.")).await.unwrap();

    assert!(matches!(memory.approve(by("b"), &ann, "p1").await, Err(MemoryError::Conflict(_))));
    let elsewhere = memory.reject(by("b"), &"bob".parse().unwrap(), "p1", "").await;
    assert!(matches!(elsewhere, Err(MemoryError::NotFound { .. })));
    memory.reject(by("b"), &ann, "p1", "too loud").await.unwrap();
    assert_eq!(texts(memory.in_force(&ann).await), ["Whisper."]);
}

#[tokio::test]
async fn erasing_leaves_no_text_on_any_replica_and_keeps_the_audit_trail() {
    let (folder, ann) = (TempDir::new().unwrap(), ann());
    let (memory, other) = (open(&folder), open(&folder));
    memory.write(by("a"), &ann, "ann", &content(DocumentKind::Profile, "Lives in Paris.")).await.unwrap();
    memory.propose(by("agent"), None, &ann, suggestion("ann", "Lives in Rome.")).await.unwrap();
    assert_eq!(texts(other.in_force(&ann).await), ["Lives in Paris."]);

    memory.erase_scope(by("a"), &ann).await.unwrap();

    assert_eq!(texts(other.versions(&ann, "ann", u32::MAX, 9).await), ["erased"]);
    assert!(other.proposals(|_| true, 9).await.unwrap().is_empty());
    assert_eq!(std::fs::read_dir(folder.path().join("permanent/v1/texts")).unwrap().count(), 0);
    assert_eq!(other.audit(|_| true, None, 9).await.unwrap().len(), 3);
}

#[tokio::test]
async fn a_call_gets_every_rule_and_profile_and_the_knowledge_that_fits() {
    let (folder, ann) = (TempDir::new().unwrap(), ann());
    let memory = open(&folder);
    for (name, kind, text) in [
        ("a", DocumentKind::Knowledge, "Parcels ship on Mondays."),
        ("b", DocumentKind::Knowledge, "Refunds for parcels take five days."),
        ("c", DocumentKind::Knowledge, "The office is in Oslo."),
        ("d", DocumentKind::Profile, "Ann is vegan."),
        ("e", DocumentKind::Rule, "Be brief."),
    ] {
        memory.write(by("a"), &ann, name, &content(kind, text)).await.unwrap();
    }
    let given = texts(memory.for_call(&[ann], "Is my parcel refunded?", 9).await);
    assert_eq!(
        given,
        ["Be brief.", "Ann is vegan.", "Refunds for parcels take five days.", "Parcels ship on Mondays."]
    );
    assert!(texts(memory.for_call(&["ann:x".parse().unwrap()], "parcel", 9).await).is_empty());
}

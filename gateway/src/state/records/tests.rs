use super::*;
use crate::state::testing::Stores;

const NOTES: Namespace = Namespace { name: "notes", format: 1, disk_bytes: 1 << 20 };
const HOUR: Duration = Duration::from_hours(1);

fn in_both_stores(check: impl AsyncFn(&Store, Records)) {
    for state in &Stores::start().states {
        state.background.block_on(check(&state.store, Records::open(&state.store, NOTES).unwrap()));
    }
}

async fn value(records: &Records, name: &[u8]) -> Option<Vec<u8>> {
    records.get(name).await.unwrap().map(|record| record.value)
}

#[test]
fn a_record_is_kept_until_it_is_replaced_or_deleted() {
    in_both_stores(async |_, records| {
        for written in [&b"\xff\0 any bytes"[..], b"", &vec![7; MAX_VALUE_BYTES]] {
            records.put(b"a", written, Duration::MAX).await.unwrap();
            assert_eq!(value(&records, b"a").await.unwrap(), written);
        }
        assert!(records.put(b"a", &vec![7; MAX_VALUE_BYTES + 1], HOUR).await.is_err());
        records.delete(b"a").await.unwrap();
        assert_eq!(value(&records, b"a").await, None);
    });
}

#[test]
fn the_first_writer_wins_until_its_record_expires() {
    in_both_stores(async |_, records| {
        assert_eq!(records.put_if_absent(b"a", b"first", HOUR).await.unwrap(), b"first");
        assert_eq!(records.put_if_absent(b"a", b"second", HOUR).await.unwrap(), b"first");
        records.put(b"a", b"brief", Duration::ZERO).await.unwrap();
        tokio::time::sleep(Duration::from_millis(5)).await;
        assert_eq!(value(&records, b"a").await, None);
        assert_eq!(records.put_if_absent(b"a", b"third", HOUR).await.unwrap(), b"third");
    });
}

#[test]
fn racing_swaps_lose_no_update() {
    in_both_stores(async |store, records| {
        let mut writers = tokio::task::JoinSet::new();
        for _ in 0..8 {
            let records = Records::open(store, NOTES).unwrap();
            writers.spawn(async move {
                let (mut seen, mut count) = (None, 0);
                while let Swap::Lost(Some(now)) =
                    records.compare_and_swap(b"n", seen, &[count + 1], HOUR).await.unwrap()
                {
                    (seen, count) = (Some(now.revision), now.value[0]);
                }
            });
        }
        writers.join_all().await;
        let last = records.get(b"n").await.unwrap().unwrap();
        assert_eq!(last.value, [8]);
        records.delete(b"n").await.unwrap();
        assert_eq!(
            records.compare_and_swap(b"n", Some(last.revision), b"", HOUR).await,
            Ok(Swap::Lost(None))
        );
    });
}

#[test]
fn namespaces_and_formats_are_kept_apart() {
    in_both_stores(async |store, records| {
        records.put(b"a", b"ours", HOUR).await.unwrap();
        for other in [Namespace { name: "other", ..NOTES }, Namespace { format: 2, ..NOTES }] {
            assert_eq!(value(&Records::open(store, other).unwrap(), b"a").await, None);
        }
    });
}

#[tokio::test]
async fn a_full_namespace_drops_what_would_expire_first_and_its_file_stops_growing() {
    let path = tempfile::tempdir().unwrap();
    let store = Store::Folder(crate::state::Folder::open(path.path()).unwrap());
    let records = Records::open(&store, NOTES).unwrap();
    records.put(b"lasting", b"kept", 2 * HOUR).await.unwrap();
    for name in 0..=255 {
        records.put(&[name], &vec![0; 100_000], HOUR).await.unwrap();
    }
    drop(records);
    assert!(path.path().join("records.db").metadata().unwrap().len() < 2 * NOTES.disk_bytes);
    let records = Records::open(&store, NOTES).unwrap();
    assert_eq!(value(&records, &[0]).await, None);
    assert!(value(&records, &[250]).await.is_some() && value(&records, b"lasting").await.is_some());
}

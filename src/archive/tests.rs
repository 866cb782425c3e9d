use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use proptest::prelude::*;
use tempfile::TempDir;

use super::*;
use crate::config::{ArchiveUrl, Optional};
use crate::model::time::{Bucket, DAY, Width};
use crate::model::{Columns, STALE_BITS, Selector, Series, Value};
use crate::storage::Policy;
use crate::testing::{awkward_text, seeded};

type Points = BTreeMap<Series, Columns>;

const DAY_ONE: Bucket = Bucket { start: 19_886 * DAY, width: Width::Day };

fn open(folder: &Path) -> Archive {
    let settings = config::Archive { url: Optional(Some(ArchiveUrl::Directory(folder.into()))), ..Default::default() };
    Archive::open(&settings, &Metrics::new().unwrap()).unwrap().unwrap()
}

fn files(folder: &TempDir) -> Vec<PathBuf> {
    let listed = std::fs::read_dir(folder.path().join("date=2024-06-12")).unwrap();
    Vec::from_iter(listed.map(|entry| entry.unwrap().path()))
}

/// Archives `points`, and returns how many files were created or replaced.
async fn store(archive: &Archive, points: &Points) -> usize {
    let mut rest = points.iter().peekable();
    let mut written = 0;
    while let Some((first, _)) = rest.peek() {
        let mut rewrite = archive.rewrite(DAY_ONE, first).await.unwrap();
        while let Some((series, columns)) = rest.next_if(|(series, _)| rewrite.takes(series)) {
            let mut later = columns.clone();
            rewrite.add(series, later.take_until(DAY_ONE.start + 20)).await.unwrap();
            rewrite.add(series, later).await.unwrap();
        }
        if let Some(upload) = rewrite.finish().await.unwrap() {
            upload.commit().await.unwrap();
            written += 1;
        }
    }
    written
}

/// A catalog, and the series that were found through it.
type Reader = (Catalog, ValueCounts);

async fn read((catalog, found): &Reader, wanted: usize) -> Result<Points, ArchiveError> {
    let mut points = Points::new();
    for series in found.keys() {
        let mut from = Some(i64::MIN);
        while let Some(start) = from {
            let part = catalog.read_raw(series, &[DAY_ONE], &(start..=i64::MAX), &[], wanted).await?;
            points.entry(series.clone()).or_default().append(part.columns);
            from = part.rest;
        }
    }
    Ok(points)
}

async fn find(archive: &Archive, metric: Option<&str>) -> Result<Reader, ArchiveError> {
    let selector = Selector { metric: metric.map(String::from), matchers: Vec::new() };
    let catalog = archive.catalog(&Policy::new(&config::Config::default()), 0).await?;
    let found = catalog.find_raw_series(&selector, &[DAY_ONE].into(), usize::MAX).await?;
    Ok((catalog, found))
}

async fn everything(archive: &Archive) -> Result<Points, ArchiveError> {
    read(&find(archive, None).await?, 7).await
}

fn counting(texts: &[&str], cells: i64, value: i64) -> Points {
    let column = Vec::from_iter((0..cells).map(|n| (DAY_ONE.start + n, Value::Int(value + n))));
    texts.iter().map(|text| (Series::from_text(text), Columns([("n".into(), column.clone())].into()))).collect()
}

fn any_points() -> impl Strategy<Value = Points> {
    let value = prop_oneof![
        any::<u64>().prop_map(|bits| Value::Float(f64::from_bits(bits))),
        prop::sample::select(vec![0.0, -0.0, f64::NAN, f64::from_bits(STALE_BITS)]).prop_map(Value::Float),
        any::<i64>().prop_map(Value::Int),
        any::<u64>().prop_map(Value::unsigned),
        any::<bool>().prop_map(Value::Bool),
        awkward_text().prop_map(|text| Value::Str(text.into())),
    ];
    let series = "m[+-]?(,h=[a-c%]{1,2})?".prop_map(|text| Series::from_text(&text.replace('%', "%25")));
    let cells = prop::collection::vec(("x|y z|潮", 0..60_i64, value), 1..70).prop_map(|cells| {
        let mut columns = Columns::default();
        for (field, time, value) in cells {
            columns.push(&field, DAY_ONE.start + time, value);
        }
        columns.sort_and_dedup();
        columns
    });
    prop::collection::btree_map(series, cells, 1..10)
}

proptest! {
    #![proptest_config(seeded(16))]

    #[test]
    fn later_writes_merge_and_every_value_is_in_one_row(writes in prop::collection::vec(any_points(), 1..4)) {
        let folder = TempDir::new().unwrap();
        let mut expected = Points::new();
        let archive = open(folder.path());
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            for points in writes {
                store(&archive, &points).await;
                assert_eq!(store(&archive, &points).await, 0);
                for (series, later) in points {
                    let columns = expected.entry(series).or_default();
                    columns.append(later);
                    columns.sort_and_dedup();
                }
                assert_eq!(everything(&archive).await.unwrap(), expected);
            }
            let footers = files(&folder).into_iter().map(|file| footer::Footer::parse(&std::fs::read(file).unwrap()));
            let rows = footers.flat_map(|footer| footer.unwrap().groups).map(|group| group.layout.num_rows() as usize);
            assert_eq!(rows.sum::<usize>(), expected.values().map(Columns::count).sum::<usize>());
            let (_, found) = find(&archive, None).await.unwrap();
            assert!(found.iter().all(|(series, days)| days[&DAY_ONE] == expected[series].count() as u64));

            expected.retain(|series, _| series.metric() == "m");
            assert_eq!(read(&find(&archive, Some("m")).await.unwrap(), 1000).await.unwrap(), expected);
        });
    }
}

#[tokio::test]
async fn only_the_files_and_groups_that_can_match_are_touched() {
    let folder = TempDir::new().unwrap();
    let archive = open(folder.path());
    let metrics = ["a", "b", "c", "d", "e", "f", "g", "h"];
    assert_eq!(store(&archive, &counting(&metrics, 200, 0)).await, 8);
    assert_eq!(store(&archive, &counting(&["c"], 1, 5)).await, 1);

    // The binary search for "g" never opens the first file.
    let first = files(&folder).into_iter().min().unwrap();
    std::fs::write(&first, "no Parquet").unwrap();
    let (catalog, _) = find(&archive, Some("g")).await.unwrap();
    let series = Series::from_text("g");
    let fetched = async |range| {
        let before = archive.0.bytes_read.get();
        let points = catalog.read_raw(&series, &[DAY_ONE], &range, &[], 1000).await.unwrap().points;
        (points, archive.0.bytes_read.get() - before)
    };
    let (points, bytes_for_one) = fetched(DAY_ONE.start + 100..=DAY_ONE.start + 100).await;
    assert_eq!(points, 1);
    let (points, bytes_for_the_rest) = fetched(DAY_ONE.range()).await;
    assert_eq!(points, 200);
    assert!(bytes_for_one * 3 < bytes_for_the_rest, "{bytes_for_one} {bytes_for_the_rest}");
    assert!(matches!(find(&archive, Some("a")).await, Err(ArchiveError::Damaged { .. })));
}

#[tokio::test]
async fn a_stalled_upload_cannot_replace_a_later_file() {
    let folder = TempDir::new().unwrap();
    let archive = open(folder.path());
    let series = Series::from_text("m");
    let mut stalled = archive.rewrite(DAY_ONE, &series).await.unwrap();
    stalled.add(&series, counting(&["m"], 5, 0).remove(&series).unwrap()).await.unwrap();
    let stalled: Upload = stalled.finish().await.unwrap().unwrap();
    store(&open(folder.path()), &counting(&["m"], 9, 1)).await;
    assert!(stalled.commit().await.is_err());
    assert_eq!(everything(&archive).await.unwrap(), counting(&["m"], 9, 1));
    assert_eq!(files(&folder).len(), 1);
}

#[tokio::test]
async fn a_file_may_be_replaced_during_a_query() {
    let folder = TempDir::new().unwrap();
    let archive = open(folder.path());
    store(&archive, &counting(&["m"], 100, 0)).await;
    let reader = find(&archive, None).await.unwrap();
    store(&archive, &counting(&["m"], 100, 1 << 40)).await;
    assert_eq!(read(&reader, 7).await.unwrap(), counting(&["m"], 100, 1 << 40));
}

#[tokio::test]
async fn a_changed_byte_among_the_rows_is_noticed() {
    let folder = TempDir::new().unwrap();
    store(&open(folder.path()), &counting(&["m"], 50, 0)).await;
    let file = files(&folder).remove(0);
    let original = std::fs::read(&file).unwrap();
    for at in (4..original.len() - footer::Footer::length(&original).unwrap()).step_by(37) {
        let mut bytes = original.clone();
        bytes[at] ^= 1;
        std::fs::write(&file, bytes).unwrap();
        assert!(matches!(everything(&open(folder.path())).await, Err(ArchiveError::Damaged { .. })), "{at}");
    }
}

#[tokio::test]
async fn a_lookup_gathers_only_so_many_days_of_series() {
    let folder = TempDir::new().unwrap();
    let archive = open(folder.path());
    let metrics = Vec::from_iter((0..101).map(|n| format!("m{n}")));
    store(&archive, &counting(&Vec::from_iter(metrics.iter().map(String::as_str)), 1, 0)).await;
    assert!(matches!(find(&archive, None).await, Err(ArchiveError::TooWide(100))));
    assert_eq!(find(&archive, Some("m1")).await.unwrap().1.len(), 1);
}

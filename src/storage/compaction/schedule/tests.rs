use super::*;
use crate::config::Config;
use crate::model::time::Width;
use crate::storage::keys::Partition;

const MIDNIGHT: i64 = 20_000 * DAY;
const NOON: i64 = MIDNIGHT + 12 * HOUR;
const HOURS: Content = Content::Windows(HOUR);
const MINUTES: Content = Content::Windows(MINUTE);

fn policy() -> Policy {
    Policy::new(&Config::default())
}

/// A segment of the day that starts at [`MIDNIGHT`], as it is when it has just been written.
fn segment(content: Content, written: i64, level: u8, bytes: u64) -> Segment {
    let day = Width::Day.bucket(MIDNIGHT);
    let until = lifetime::until(&policy(), content, day).unwrap();
    let sequence = (written / MILLISECOND) as u64;
    let header = Header { level, since: written, ..Header::new(content, day, sequence, until) };
    Segment {
        partition: Partition::default(),
        id: rand::random(),
        expiry: lifetime::first_expiry(&policy(), &header),
        header,
        bytes,
        directory_bytes: 0,
        is_damaged: false,
        text: String::new(),
    }
}

fn samples(written: i64) -> Segment {
    segment(Content::Samples, written, 0, 1000)
}

fn manifest(segments: impl IntoIterator<Item = Segment>) -> Manifest {
    let mut manifest = Manifest::default();
    for segment in segments {
        manifest.add(segment);
    }
    manifest
}

/// What is due, in words.
fn due(manifest: &Manifest, now: i64, effort: Effort) -> Vec<String> {
    let describe = |task: Task| match task.step {
        Step::Merge(inputs) => format!("merge {}", inputs.len()),
        Step::Split(_) => "split".to_string(),
        Step::RollUp(plan) => format!(
            "roll {} up to {:?}",
            plan.changed.len(),
            Vec::from_iter(plan.tiers.iter().map(|tier| tier.step / MINUTE))
        ),
        Step::Tidy(Tidying { updated, removed, .. }) => {
            let days = updated.iter().map(|(_, new)| (new.expiry * SECOND - MIDNIGHT) / DAY - 1);
            format!("keep for {:?} days, remove {}", Vec::from_iter(days), removed.len())
        }
    };
    plan(manifest, &policy(), now, effort).into_iter().filter(|task| task.due <= now).map(describe).collect()
}

#[test]
fn a_growing_day_is_compressed_a_few_times_and_has_few_segments() {
    let mut stack = Vec::new();
    let mut written = 0;
    for now in (0..720).map(|fold| MIDNIGHT + 2 * fold * MINUTE) {
        stack.push(samples(now));
        while let Some(Task { step: Step::Merge(inputs), .. }) =
            plan(&manifest(stack.clone()), &policy(), now, Effort::Usual).into_iter().find(|task| task.due <= now)
        {
            let bytes = inputs.iter().map(|input| input.bytes).sum();
            let level = inputs.iter().map(|input| input.header.level).max().unwrap() + 1;
            stack.retain(|kept| inputs.iter().all(|input| input.id != kept.id));
            stack.push(segment(Content::Samples, now, level, bytes));
            written += bytes;
        }
        assert!(stack.len() <= 21, "{}", stack.len());
    }
    assert!(written <= 3 * 720 * 1000, "{written}");
}

#[test]
fn a_day_is_merged_and_rolled_up_once_it_has_closed_or_on_request() {
    let day = manifest([samples(NOON), samples(NOON + MINUTE)]);
    assert_eq!(due(&day, MIDNIGHT + DAY, Effort::Usual), [""; 0]);
    assert_eq!(due(&day, MIDNIGHT + DAY + CLOSED_AFTER, Effort::Usual), ["merge 2", "roll 2 up to [60]"]);
    assert_eq!(due(&day, NOON + HOUR, Effort::Full), ["merge 2", "roll 2 up to [60]"]);
}

#[test]
fn a_late_point_is_rolled_up_alone_and_rewrites_no_day() {
    let late = MIDNIGHT + 2 * DAY;
    let whole = segment(Content::Samples, NOON, 3, 1 << 20);
    let behind = manifest([whole.clone(), samples(late), segment(HOURS, NOON, 0, 5000)]);
    assert_eq!(due(&behind, late + SECOND, Effort::Usual), [""; 0]);
    assert_eq!(due(&behind, late + QUIET_AFTER, Effort::Usual), ["roll 1 up to [60]"]);
    assert_eq!(due(&behind, late + QUIET_AFTER, Effort::Full), ["roll 1 up to [60]"]);
}

#[test]
fn samples_last_until_every_tier_is_made_however_long_that_takes() {
    let hours = segment(HOURS, NOON, 0, 100);
    let rolled_up = manifest([samples(NOON), hours.clone()]);
    assert_eq!(due(&rolled_up, MIDNIGHT + 2 * DAY, Effort::Full), ["keep for [90] days, remove 0"]);

    let after_an_outage = MIDNIGHT + 40 * DAY;
    assert_eq!(due(&manifest([samples(NOON)]), after_an_outage, Effort::Usual), ["roll 1 up to [1, 60]"]);
    assert_eq!(due(&manifest([samples(NOON)]), MIDNIGHT + 100 * DAY, Effort::Usual), ["roll 1 up to [60]"]);
    let done = manifest([samples(NOON), hours, segment(MINUTES, NOON, 0, 100)]);
    assert_eq!(due(&done, after_an_outage, Effort::Usual), ["keep for [] days, remove 1"]);
    assert_eq!(due(&done, MIDNIGHT + 800 * DAY, Effort::Usual), ["keep for [] days, remove 3"]);
}

#[test]
fn the_open_layout_has_every_tier_made_while_its_day_grows() {
    let listed = manifest([segment(Content::Listing, NOON, 0, 6400)]);
    assert_eq!(due(&listed, NOON + 99 * SECOND, Effort::Usual), [""; 0]);
    assert_eq!(due(&listed, NOON + 100 * SECOND, Effort::Usual), ["roll 1 up to [1, 60]"]);
}

#[test]
fn no_merge_crosses_a_damaged_segment_or_grows_past_its_limit() {
    let damaged = Segment { is_damaged: true, ..samples(NOON + 2 * MINUTE) };
    let split = manifest([samples(NOON), damaged, samples(NOON + 3 * MINUTE)]);
    assert_eq!(due(&split, NOON + HOUR, Effort::Full), ["roll 2 up to [60]"]);
    let large = manifest((0..3).map(|n| segment(Content::Samples, NOON + n * MINUTE, 2, 100 << 20)));
    assert_eq!(due(&large, NOON + HOUR, Effort::Full)[0], "merge 2");
}

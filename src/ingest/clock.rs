//! Decides each point's time, once: gives one to those without, corrects a wrong clock, and refuses history.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use tracing::warn;

use super::history::{Evidence, History, MAX_SPAN, RESET_CLOCK};
use super::offsets::{Offset, Offsets, field_keys};
use super::skewed::Skewed;
use super::survey::Survey;
use crate::config::{Config, OnSkew};
use crate::model::time::{self, SECOND, Unit, Width};
use crate::model::{Batch, Reason, Refusal, Row, excerpt};
use crate::storage::Store;
use crate::telemetry::{Metrics, Throttle};

pub struct Clock {
    store: Store,
    /// `clock.max_past`, if it is set.
    max_past: Option<i64>,
    max_future: i64,
    /// The last of the server's times that was handed out.
    handed_out: AtomicI64,
    offsets: Mutex<Offsets>,
    history: History,
    pub skewed: Skewed,
    metrics: Arc<Metrics>,
    log: Throttle,
}

#[derive(Default)]
pub struct Corrections {
    pub corrected: usize,
    /// Their rows are gone from the batch.
    pub refused: Vec<Refusal>,
}

impl Clock {
    pub fn new(config: &Config, metrics: &Arc<Metrics>, store: &Store) -> Self {
        Self {
            store: store.clone(),
            max_past: config.clock.max_past.get().map(|span| span.nanos()),
            max_future: config.clock.max_future.nanos(),
            handed_out: AtomicI64::new(0),
            offsets: Mutex::default(),
            history: History::new(store),
            skewed: Skewed::default(),
            metrics: metrics.clone(),
            log: Throttle::default(),
        }
    }

    /// How old a point may be: an older one would expire as it was written.
    fn max_past(&self) -> i64 {
        self.store.policy().raw().min(self.max_past.unwrap_or(i64::MAX))
    }

    pub fn accepted_range(&self, now: i64) -> RangeInclusive<i64> {
        now - self.max_past()..=now + self.max_future
    }

    /// Whether `batch` has a time that only the store's retention can judge, while Redis has not yet told it.
    pub fn needs_retention(&self, batch: &Batch, on_skew: OnSkew, now: i64) -> bool {
        let is_backfill = on_skew == OnSkew::Backfill;
        if self.store.knows_policy() || (self.store.config().given.raw && !is_backfill) {
            return false;
        }
        let oldest_possible =
            if is_backfill { i64::MIN } else { now - RESET_CLOCK.min(self.max_past.unwrap_or(i64::MAX)) };
        let doubtful = oldest_possible..*self.accepted_range(now).start();
        batch.rows().iter().any(|row| row.timed && doubtful.contains(&row.time))
    }

    /// Gives the server's time to rows that have none. Returns the places of the rows whose times are outside the
    /// accepted range, which must go through [`Self::correct_skewed`].
    pub fn assign_times(&self, batch: &mut Batch, on_skew: OnSkew, now: i64) -> Vec<usize> {
        let accepted = self.accepted_range(now);
        let oldest_backfill = now - self.longest_backfill();
        let lag = self.metrics.point_lag.local();
        let untimed = batch.rows().iter().filter(|row| !row.timed).count();
        let mut server_times = self.server_times(untimed, now)..;
        let mut skewed = Vec::new();
        for (place, row) in batch.rows_mut().iter_mut().enumerate() {
            if !row.timed {
                row.time = server_times.next().unwrap_or(now);
                self.history.live.note(row.id, now);
            } else if accepted.contains(&row.time) {
                lag.observe((now - row.time).max(0) as f64 / SECOND as f64);
                if now - row.time <= MAX_SPAN {
                    self.history.live.note(row.id, row.time);
                }
            } else if on_skew != OnSkew::Backfill || !(oldest_backfill..now).contains(&row.time) {
                skewed.push(place);
            }
        }
        self.spare_by_rules(batch, &mut skewed, now);
        for &place in &skewed {
            self.metrics.clock_skew.observe(batch.rows()[place].time.abs_diff(now) as f64 / SECOND as f64);
        }
        skewed
    }

    /// How old a backfilled point may be: nothing would be kept of an older one.
    fn longest_backfill(&self) -> i64 {
        self.store.policy().longest_of(Width::Day.bucket(0))
    }

    /// Takes those rows out of `skewed` that are within the longer retention of their series' rule.
    fn spare_by_rules(&self, batch: &Batch, skewed: &mut Vec<usize>, now: i64) {
        let policy = self.store.policy();
        if policy.rules().is_empty() {
            return;
        }
        let mut max_ages = HashMap::default();
        skewed.retain(|&place| {
            let point = batch.point(&batch.rows()[place]);
            let max_age = *max_ages.entry(point.id).or_insert_with(|| policy.of_series(point.series).raw());
            !(now - max_age.min(self.max_past.unwrap_or(i64::MAX))..now).contains(&point.time)
        });
    }

    /// Corrects or removes each of the `skewed` rows. `input` surveys the input that `batch` is a slice of.
    pub async fn correct_skewed(
        &self,
        batch: &mut Batch,
        skewed: &[usize],
        policy: OnSkew,
        input: &Survey,
        now: i64,
    ) -> Corrections {
        self.skewed.note(skewed.iter().map(|&place| batch.point(&batch.rows()[place])), now);
        let accepted = self.accepted_range(now);
        let mut history = HashMap::default();
        if policy == OnSkew::Correct {
            let has_offset = |series| self.offsets.lock().contains(series);
            history = self.history.find(batch, input, &accepted, now, has_offset).await;
        }
        let evidence = |row: &Row| history.get(&row.id).copied().filter(|_| row.time < now);

        let mut shifts = HashMap::default();
        if policy.may_correct() {
            let rows = batch.rows();
            let mut to_correct = skewed.to_vec();
            to_correct.retain(|&place| evidence(&rows[place]).is_none());
            to_correct.sort_by_key(|&place| rows[place].id);
            for places in to_correct.chunk_by(|&a, &b| rows[a].id == rows[b].id) {
                self.shift_series(batch, places, now, input, &mut shifts);
            }
        }

        // A new offset takes the server's time a moment after `now`.
        let allowed = *accepted.start()..=accepted.end() + SECOND;
        let mut corrections = Corrections::default();
        let mut refused_places = HashSet::default();
        for &place in skewed {
            let row = &mut batch.rows_mut()[place];
            let shifted = shifts.get(&place).and_then(|shift| i64::try_from(i128::from(row.time) + shift).ok());
            if let Some(time) = shifted.filter(|time| allowed.contains(time)) {
                row.time = time;
                corrections.corrected += 1;
            } else {
                let cause = if policy == OnSkew::Backfill && row.time < now {
                    let (time, limit) = (time::timestamp(row.time), time::spell(self.longest_backfill()));
                    format!("time {time} is too old to backfill, as no rollup and no archive keeps over {limit}")
                } else {
                    self.explain_refusal(row.time, now, evidence(row))
                };
                corrections.refused.push(Refusal::new(row.position, Reason::Skew, cause));
                refused_places.insert(place);
            }
        }
        let rows = std::mem::take(batch.rows_mut()).into_iter().enumerate();
        *batch.rows_mut() = rows.filter(|(place, _)| !refused_places.contains(place)).map(|(_, row)| row).collect();
        corrections
    }

    /// The first of `count` times, from about now, that no other point is given.
    fn server_times(&self, count: usize, now: i64) -> i64 {
        // Times go on from the last one, unless the server's own clock was set back by more than a minute.
        let first = |last: i64| if (now..now + time::MINUTE).contains(&last) { last + 1 } else { now };
        let take = |last| (count > 0).then(|| first(last) + count as i64 - 1);
        self.handed_out.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).map_or(now, first)
    }

    /// Finds the shift for each of one series' skewed rows. A field that comes twice for one instant is a clock that
    /// has stuck or been reset, and starts a new run.
    fn shift_series(
        &self,
        batch: &Batch,
        places: &[usize],
        now: i64,
        input: &Survey,
        shifts: &mut HashMap<usize, i128>,
    ) {
        let mut start = 0;
        let mut seen = HashSet::default();
        for (end, &place) in places.iter().enumerate() {
            let point = batch.point(&batch.rows()[place]);
            if field_keys(point.shape).any(|field| seen.contains(&(point.time, field))) {
                let shift = self.shift_run(batch, &places[start..end], now, None);
                shifts.extend(places[start..end].iter().map(|&place| (place, shift)));
                start = end;
                seen = HashSet::default();
            }
            seen.extend(field_keys(point.shape).map(|field| (point.time, field)));
        }
        let shift = self.shift_run(batch, &places[start..], now, input.ahead.get(&batch.rows()[places[0]].id).copied());
        shifts.extend(places[start..].iter().map(|&place| (place, shift)));
    }

    /// The shift for a run of one series' rows. The series keeps its offset while that fits, and else gets a new one.
    /// `ahead` is its newest skewed time in the rest of the input.
    fn shift_run(&self, batch: &Batch, places: &[usize], now: i64, ahead: Option<i64>) -> i128 {
        let points = || places.iter().map(|&place| batch.point(&batch.rows()[place]));
        let first = batch.point(&batch.rows()[places[0]]);
        let newest = points().map(|point| point.time).chain(ahead).max().unwrap_or(first.time);
        let still_fits = |offset: &Offset| {
            let lands = i64::try_from(i128::from(newest) + offset.shift);
            let is_new = |time, field| offset.newest.get(&field).is_none_or(|&newest| time > newest);
            lands.is_ok_and(|time| self.accepted_range(now).contains(&time))
                && points().all(|point| field_keys(point.shape).all(|field| is_new(point.time, field)))
        };

        let mut offsets = self.offsets.lock();
        let mut offset = offsets.take(first.id).filter(still_fits).unwrap_or_else(|| {
            if let Some(suppressed) = self.log.allow() {
                warn!(series = %excerpt(first.series), suppressed, "correcting a clock: {}", self.explain(newest, now));
            }
            Offset { shift: i128::from(self.server_times(1, now)) - i128::from(newest), newest: HashMap::default() }
        });
        for point in points() {
            for field in field_keys(point.shape) {
                offset.newest.entry(field).and_modify(|time| *time = point.time.max(*time)).or_insert(point.time);
            }
        }
        let shift = offset.shift;
        offsets.put(first.id, offset);
        shift
    }

    fn explain_refusal(&self, time: i64, now: i64, evidence: Option<Evidence>) -> String {
        let mut text = self.explain(time, now);
        if let Some(evidence) = evidence {
            text += &format!("; it is history, as {evidence} (only an HTTP write with ?on_skew=correct moves that)");
        }
        if time < now {
            text += "; to backfill it, send it with ?on_skew=backfill, or use `tidegate import --backfill`";
        }
        text
    }

    fn explain(&self, time: i64, now: i64) -> String {
        let offset = humantime::format_duration(Duration::from_secs(time.abs_diff(now) / SECOND as u64));
        let (way, setting, limit) = if time > now {
            ("ahead of", "clock.max_future", self.max_future)
        } else {
            ("behind", "clock.max_past and retention.raw", self.max_past())
        };
        let hint = self.likely_unit(time, now).map(|unit| format!("; it would fit as {unit}: check the precision"));
        let hint = hint.unwrap_or_default();
        let time = time::timestamp(time);
        let limit = time::spell(limit);
        format!("time {time} is {offset} {way} the server's, past the {limit} of {setting}{hint}")
    }

    /// The unit in which the number that was sent is about now, whichever unit it was read in.
    fn likely_unit(&self, time: i64, now: i64) -> Option<Unit> {
        let units = [Unit::Nanoseconds, Unit::Microseconds, Unit::Milliseconds, Unit::Seconds];
        let sent = units.into_iter().filter(|unit| time % unit.nanos() == 0).map(|unit| time / unit.nanos());
        let fits =
            |count: &i64| time::from_count(*count, None).is_ok_and(|time| self.accepted_range(now).contains(&time));
        sent.into_iter().find(fits).map(Unit::by_magnitude)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::model::SeriesId;
    use crate::model::time::{DAY, HOUR};
    use crate::testing::batch_of;

    const NOW: i64 = 1_718_150_400 * SECOND;

    /// The final times, as distances from now.
    fn final_times(lines: &str, input: &Survey) -> Vec<i64> {
        let config = Arc::new(Config::default());
        let metrics = Arc::new(Metrics::new().unwrap());
        let clock = Clock::new(&config, &metrics, &Store::new(config.clone(), metrics.clone()).unwrap());
        let mut batch = batch_of(lines);
        let skewed = clock.assign_times(&mut batch, OnSkew::Correct, NOW);
        clock.correct_skewed(&mut batch, &skewed, OnSkew::Correct, input, NOW).now_or_never().unwrap();
        batch.rows().iter().map(|row| row.time - NOW).collect()
    }

    #[test]
    fn a_stuck_clock_overwrites_nothing_within_a_request_and_split_lines_merge() {
        assert_eq!(final_times("m a=1 5\nm b=1 5\nm a=2 5\nm b=2 5\nm a=3 5", &Survey::default()), [0, 0, 1, 1, 2]);
    }

    #[test]
    fn the_newest_point_may_be_in_a_later_part_of_the_request() {
        let mut input = Survey::default();
        input.ahead.insert(SeriesId::of("m"), HOUR);
        assert_eq!(final_times("m a=1 0", &input), [-HOUR]);
    }

    #[test]
    fn the_ends_of_time_are_corrected_too() {
        let lines = format!("m a=1 {}\nn a=1 {}\nn a=1 {}", i64::MIN + 2, i64::MAX - DAY, i64::MIN + 2);
        assert!(matches!(final_times(&lines, &Survey::default())[..], [0, 1] | [1, 0]));
    }
}

//! What happened between two samples, as a row. docs/reference/record.md describes each column.
//!
//! Some totals start again, as when a namespace is formatted or FDP is configured. One that has
//! fallen gives a rate of zero.

use std::collections::HashMap;

use anyhow::{Context, Result};
use nvmelab_drive::{Destination, FlashSample, HandleRow, Latencies, Sample, ZoneSample};

use super::table::Row;

/// The handles or streams that are written first have columns of their own. The rest share a pair.
const MOST_HANDLES: usize = 64;
const QUANTILES: [(&str, f64); 4] = [("p50", 0.5), ("p99", 0.99), ("p99_9", 0.999), ("max", 1.0)];

/// A handle or a stream resource, with its endurance group.
type Handle = (u16, Destination);

fn handle_of(row: &HandleRow) -> Handle {
    (row.endurance_group, row.destination)
}

fn name_of((endurance_group, destination): Handle) -> String {
    let name = match destination {
        Destination::Fdp { group: 0, handle } => format!("handle_{handle}"),
        Destination::Fdp { group, handle } => format!("group_{group}_handle_{handle}"),
        Destination::Stream { stream_resource: 0 } => "no_stream".into(),
        Destination::Stream { stream_resource } => format!("stream_resource_{stream_resource}"),
    };
    if endurance_group == 1 { name } else { format!("endurance_group_{endurance_group}_{name}") }
}

fn to_thousandths(value: f64) -> f64 {
    (value * 1e3).round() / 1e3
}

/// The cells of one interval.
struct Cells {
    row: Row,
    seconds: f64,
}

impl Cells {
    fn number(&mut self, name: &str, value: u64) {
        self.row.push((name.into(), Some(value as f64)));
    }

    fn rate(&mut self, name: &str, count: u64) {
        self.row.push((name.into(), Some(to_thousandths(count as f64 / self.seconds))));
    }

    fn byte_rate(&mut self, what: &str, bytes: u64) {
        self.row.push((format!("{what}_bytes_per_s"), Some((bytes as f64 / self.seconds).round())));
    }

    fn flash(&mut self, old: FlashSample, new: FlashSample) {
        let host = new.host_bytes.saturating_sub(old.host_bytes);
        let media = new.media_bytes.saturating_sub(old.media_bytes);
        let amplification = (host > 0).then(|| to_thousandths(media as f64 / host as f64));
        self.row.push(("write_amplification".into(), amplification));
        self.byte_rate("host", host);
        self.byte_rate("media", media);
        self.byte_rate("moved", new.moved_bytes.saturating_sub(old.moved_bytes));
        self.byte_rate("erased", new.erased_bytes.saturating_sub(old.erased_bytes));
        self.byte_rate("idle", new.idle_bytes.saturating_sub(old.idle_bytes));
        self.number("live_bytes", new.live_bytes);
        self.row.push(("spare_erased_share".into(), Some(to_thousandths(new.erased_share))));
        if new.slc_bytes > 0 {
            self.byte_rate("folded", new.folded_bytes.saturating_sub(old.folded_bytes));
            self.number("slc_bytes", new.slc_bytes);
            self.number("slc_used_bytes", new.slc_used_bytes);
        }
    }

    fn zones(&mut self, old: ZoneSample, new: ZoneSample) {
        self.number("zones_empty", new.empty);
        self.number("zones_open", new.open);
        self.number("zones_closed", new.closed);
        self.number("zones_full", new.full);
        self.number("zones_read_only", new.read_only);
        self.number("zones_offline", new.offline);
        self.rate("zone_resets_per_s", new.resets.saturating_sub(old.resets));
    }
}

/// The latencies of the reads and of the writes between two samples.
pub fn latencies_between(old: &Sample, new: &Sample) -> Result<[Latencies; 2]> {
    let (old, new) = (&old.completed, &new.completed);
    let both = new.reads.since(&old.reads).zip(new.writes.since(&old.writes));
    both.map(Into::into).context("the drive's latencies have started again")
}

pub fn latency_cells(both: &[Latencies; 2]) -> Row {
    let mut row = Row::new();
    for (kind, latencies) in ["read", "write"].into_iter().zip(both) {
        let quantiles = QUANTILES.map(|(name, share)| (name, latencies.quantile(share) as f64));
        for (name, nanoseconds) in [("mean", latencies.mean())].into_iter().chain(quantiles) {
            let microseconds = (latencies.count() > 0).then(|| nanoseconds.round() / 1e3);
            row.push((format!("{kind}_{name}_us"), microseconds));
        }
    }
    row
}

/// Makes the rows of one recording.
#[derive(Default)]
pub struct Rows {
    /// The handles that have columns of their own.
    named: Vec<Handle>,
    has_others: bool,
}

impl Rows {
    /// `new` is later than `old`, and `start` is the time of the recording's first sample.
    pub fn between(&mut self, start: u64, old: &Sample, new: &Sample) -> Result<Row> {
        let seconds_since = |time: u64| (new.time_ns - time) as f64 / 1e9;
        let seconds = seconds_since(old.time_ns);
        let times = [("time_s", seconds_since(start)), ("interval_s", seconds)];
        let row = times.map(|(name, value)| (name.into(), Some(value))).into();
        let (mut cells, latencies) = (Cells { row, seconds }, latencies_between(old, new)?);

        cells.rate("read_iops", latencies[0].count());
        cells.rate("write_iops", latencies[1].count());
        cells.rate("other_iops", new.completed.others.saturating_sub(old.completed.others));
        cells.byte_rate("read", new.bytes_read.wrapping_sub(old.bytes_read));
        cells.byte_rate("write", new.bytes_written.wrapping_sub(old.bytes_written));
        cells.byte_rate("deallocated", new.bytes_deallocated.wrapping_sub(old.bytes_deallocated));
        cells.row.extend(latency_cells(&latencies));
        cells.number("errors", new.completed.errors.saturating_sub(old.completed.errors));
        cells.number("late", new.late.saturating_sub(old.late));
        cells.number("power_cuts", new.power_cuts.saturating_sub(old.power_cuts));
        if let Some(flash) = new.flash {
            cells.flash(old.flash.unwrap_or_default(), flash);
        }
        if let Some(zones) = new.zones {
            cells.zones(old.zones.unwrap_or_default(), zones);
        }
        self.handles(&mut cells, &old.handles, &new.handles);
        Ok(cells.row)
    }

    fn handles(&mut self, cells: &mut Cells, old: &[HandleRow], new: &[HandleRow]) {
        let old: HashMap<_, _> = old.iter().map(|row| (handle_of(row), row.usage)).collect();
        let (mut bytes, mut written) = ([(0, 0); MOST_HANDLES + 1], 0);
        for row in new {
            let (handle, before) = (handle_of(row), old.get(&handle_of(row)).copied());
            let before = before.unwrap_or_default();
            let host = row.usage.host_bytes.saturating_sub(before.host_bytes);
            let moved = row.usage.moved_bytes.saturating_sub(before.moved_bytes);
            if host | moved != 0 {
                let sums = &mut bytes[self.place_of(handle)];
                *sums = (sums.0 + host, sums.1 + moved);
                written += u64::from(host > 0);
            }
        }
        if self.named.is_empty() {
            return;
        }
        cells.number("handles_written", written);
        let others = self.has_others.then(|| "other_handles".to_string());
        for (name, (host, moved)) in
            self.named.iter().copied().map(name_of).chain(others).zip(bytes)
        {
            cells.byte_rate(&format!("{name}_host"), host);
            cells.byte_rate(&format!("{name}_moved"), moved);
        }
    }

    /// Gives a handle columns if it has none and there is room. The others' place is the last.
    fn place_of(&mut self, handle: Handle) -> usize {
        let known = self.named.iter().position(|named| *named == handle);
        let place = known.unwrap_or(self.named.len());
        match known {
            None if place < MOST_HANDLES => self.named.push(handle),
            None => self.has_others = true,
            Some(_) => {}
        }
        place
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(rows: &mut Rows, old: &Sample, new: &Sample) -> HashMap<String, Option<f64>> {
        rows.between(0, old, new).expect("the samples are in order").into_iter().collect()
    }

    fn later(sample: &Sample, milliseconds: u64) -> Sample {
        Sample { time_ns: sample.time_ns + milliseconds * 1_000_000, ..sample.clone() }
    }

    fn handle(handle: u16, host_bytes: u64) -> HandleRow {
        let destination = Destination::Fdp { group: 0, handle };
        let mut row = HandleRow { endurance_group: 1, destination, usage: Default::default() };
        row.usage.host_bytes = host_bytes;
        row
    }

    #[test]
    fn a_row_has_only_its_own_intervals_commands() {
        let mut old = later(&Sample::default(), 1000);
        old.completed.writes.add(9_000_000, 500);
        old.flash = Some(FlashSample { host_bytes: 7000, media_bytes: 7000, ..Default::default() });
        let mut new = later(&old, 500);
        new.completed.writes.add(100, 990);
        new.completed.writes.add(200, 10);
        new.bytes_written += 4096;
        new.flash = Some(FlashSample { host_bytes: 8000, media_bytes: 9500, ..Default::default() });

        let row = row(&mut Rows::default(), &old, &new);

        for (name, value) in [
            ("time_s", Some(1.5)),
            ("write_iops", Some(2000.0)),
            ("write_bytes_per_s", Some(8192.0)),
            ("write_mean_us", Some(0.101)),
            ("write_p99_us", Some(0.1)),
            ("write_p99_9_us", Some(0.2)),
            ("write_max_us", Some(0.2)),
            ("write_amplification", Some(2.5)),
            ("read_iops", Some(0.0)),
            ("read_p50_us", None),
        ] {
            assert_eq!(row[name], value, "{name}");
        }
    }

    #[test]
    fn totals_that_start_again_give_no_negative_rate() {
        let flash = Some(FlashSample { host_bytes: 9, media_bytes: 9, ..Default::default() });
        let zones = Some(ZoneSample { resets: 9, ..Default::default() });
        let old = Sample { flash, zones, handles: vec![handle(0, 9)], ..Default::default() };
        let (flash, zones) = (Some(Default::default()), Some(Default::default()));
        let new = Sample { flash, zones, handles: vec![handle(0, 1)], ..later(&old, 1000) };

        let row = row(&mut Rows::default(), &old, &new);

        assert!(row.values().flatten().all(|value| (0.0..=1.0).contains(value)), "{row:?}");
    }

    #[test]
    fn thousands_of_handles_have_few_columns_and_all_their_bytes() {
        let (mut rows, start) = (Rows::default(), Sample::default());
        let first = Sample { handles: vec![handle(4000, 5)], ..later(&start, 1000) };
        let all = (0..5000).map(|number| handle(number, 10)).collect();
        let second = Sample { handles: all, ..later(&first, 1000) };

        assert_eq!(row(&mut rows, &start, &first)["handle_4000_host_bytes_per_s"], Some(5.0));
        let row = row(&mut rows, &first, &second);

        let placed = row.iter().filter(|(name, _)| name.ends_with("_host_bytes_per_s"));
        let rates: Vec<f64> = placed.filter_map(|(_, rate)| *rate).collect();
        assert_eq!((rates.len(), rates.iter().sum()), (MOST_HANDLES + 1, 49_995.0));
        assert_eq!(row["handle_4000_host_bytes_per_s"], Some(5.0));
        assert_eq!(row["handles_written"], Some(5000.0));
    }
}

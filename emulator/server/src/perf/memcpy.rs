//! The rate of the job's copies alone: the limit for any device that moves each byte once.

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::Result;
use memmap2::{Advice, MmapMut};

use super::job::Job;

/// Larger spans miss the caches no more than this one.
const LARGEST_SPAN: usize = 1 << 30;
const LONGEST_RUN: Duration = Duration::from_secs(1);

/// Copies a second, between a store on huge pages and one buffer for each command in flight.
pub fn rate(job: &Job, duration: Duration) -> Result<f64> {
    let mut store = MmapMut::map_anon(job.span.min(LARGEST_SPAN))?;
    // A kernel without huge pages refuses, and then the emulator has none either.
    let _ = store.advise(Advice::HugePage);
    store.fill(1);
    // Aligned as the driver's are: some processors copy several times slower otherwise.
    let mut buffers = MmapMut::map_anon(job.size * usize::from(job.depth))?;
    buffers.fill(2);
    let mut visits = job.visits(store.len() / job.size);
    let (started, mut copies) = (Instant::now(), 0u64);
    while started.elapsed() < duration.min(LONGEST_RUN) {
        // The clock is read seldom enough not to count.
        for _ in 0..(256 / job.depth).max(1) {
            for buffer in buffers.chunks_exact_mut(job.size) {
                let place = &mut store[visits.next() * job.size..][..job.size];
                let (to, from) =
                    if job.pattern.reads() { (buffer, place) } else { (place, buffer) };
                black_box(to).copy_from_slice(from);
                copies += 1;
            }
        }
    }
    Ok(copies as f64 / started.elapsed().as_secs_f64())
}

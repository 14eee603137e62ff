//! Checking the options against a device.

use anyhow::{Context, Result, ensure};
use nvmelab_config::Size;
use nvmelab_host::{Driver, Kind, NamespaceInfo, QueuePair};

use super::job::{Job, Pattern};
use super::options::Options;
use super::{verify, zones};

const DEFAULT_SPAN: Size = Size(512 << 20);
const FILL_SIZE: usize = 128 << 10;
pub const FILL_DEPTH: u16 = 8;
const AGEING_SIZE: usize = 4096;

/// The most blocks that one command can have.
pub fn most_blocks(driver: &Driver, namespace: &NamespaceInfo) -> usize {
    let interleaved = if namespace.extended { namespace.metadata_size } else { 0 };
    let most =
        if let Kind::Pairs { longest_value } = namespace.kind { longest_value } else { 1 << 16 };
    (driver.max_transfer() / (namespace.block_size + interleaved)).min(most)
}

/// The job of all the queues together, and on zones a management queue for each. Its size and
/// span are those of the job that it is to be `like`, if there is one.
pub fn job(
    options: &Options,
    driver: &mut Driver,
    like: Option<&Job>,
) -> Result<(Job, Vec<QueuePair>)> {
    let Options { nsid, depth, queues, .. } = *options;
    let pattern = options.pattern();
    let namespace = driver.namespace(nsid).with_context(|| format!("--nsid {nsid}"))?;
    let block = Size(namespace.block_size as u64);
    let zoned = matches!(namespace.kind, Kind::Zones { .. });
    ensure!(
        pattern.reads() || zoned == (pattern == Pattern::Append),
        "--pattern does not suit NSID {nsid}; zones are written by append, and nothing else is"
    );
    ensure!(
        options.replay.is_none() || namespace.kind == Kind::Blocks,
        "--replay does not suit NSID {nsid}; a trace needs a namespace of blocks without zones"
    );
    ensure!(
        options.precondition.is_none() || !zoned,
        "--precondition does not suit NSID {nsid}; zones have no collection, so leave it out"
    );
    let (pairs, whose) = if driver.max_queues() <= driver.ringable_queues() {
        (driver.max_queues(), "the device has room for")
    } else {
        (driver.ringable_queues(), "perf uses one page of doorbells, which has room for")
    };
    let spare = pairs.saturating_sub(options.beside_program.is_some().into());
    let most = if zoned { spare / 2 } else { spare };
    ensure!(queues <= most, "--queues {queues} is too many; {whose} {most}");
    let sides = (0..if zoned { queues } else { 0 }).map(|_| driver.create_queues(1));
    let mut sides = sides.collect::<Result<Vec<_>, _>>()?;
    let zone_capacity =
        sides.first_mut().map_or(Ok(0), |side| zones::capacity(driver, side, nsid))?;
    let (blocks, usual) = match namespace.kind {
        Kind::Blocks => (namespace.blocks, block),
        Kind::Zones { size } => ((namespace.blocks / size).saturating_mul(zone_capacity), block),
        Kind::Pairs { .. } => (namespace.blocks, Size(4096)),
    };
    let capacity = Size(blocks.saturating_mul(block.0));
    let largest = Size(most_blocks(driver, &namespace) as u64 * block.0);
    let takes_all = options.replay.is_some() || options.precondition.is_some();
    let usual_span = if takes_all { capacity } else { capacity.min(DEFAULT_SPAN) };
    let (size, span) = match like {
        Some(job) => (Size(job.size as u64), Size(job.span as u64)),
        None => (options.size.unwrap_or(usual), options.span.unwrap_or(usual_span)),
    };
    ensure!(
        (block..=largest).contains(&size) && size.0.is_multiple_of(block.0),
        "--size {size} does not suit this device; use a multiple of {block}, up to {largest}"
    );
    let zone = Size(zone_capacity.saturating_mul(block.0));
    ensure!(zone.0.is_multiple_of(size.0), "--size {size} does not divide a zone's {zone}");
    // No two queues share a place, or a zone.
    let unit = if queues > 1 { size.max(zone) } else { size };
    let unit = Size(unit.0.saturating_mul(queues.into()));
    ensure!(
        (unit..=capacity).contains(&span),
        "--span {span} does not fit; use {unit} to {capacity}"
    );
    ensure!(
        depth <= driver.max_depth(),
        "--depth {depth} is too deep; use at most {}",
        driver.max_depth()
    );
    let job = Job {
        zone_capacity,
        seed: options.seed,
        nsid,
        namespace,
        pattern,
        size: size.bytes(),
        depth,
        first_place: 0,
        span: span.bytes() / unit.bytes() * unit.bytes(),
    };
    let share = job.share(0, queues);
    ensure!(
        !job.appends() || share.span >= zone.bytes() + usize::from(depth) * job.size,
        "--span {span} would have a zone reset under appends; use a larger one, or less --depth"
    );
    if options.verify {
        verify::check_plan(&job, &share)?;
    }
    Ok((job, sides))
}

/// The job that fills the span. Blocks go in the largest commands that suit the device and divide it.
pub fn filling(driver: &Driver, job: &Job, verify: bool) -> Job {
    let block = job.namespace.block_size;
    let most = most_blocks(driver, &job.namespace).min(FILL_SIZE.div_ceil(block));
    let divides = |blocks: &usize| job.span.is_multiple_of(blocks * block);
    let size = match job.namespace.kind {
        Kind::Blocks => (1..=most).rfind(divides).unwrap_or(1) * block,
        Kind::Zones { .. } | Kind::Pairs { .. } => job.size,
    };
    // Only a lone append lands where it is expected.
    let depth = if verify && job.zoned() { 1 } else { FILL_DEPTH.min(driver.max_depth()) };
    let first_place = job.first_place * job.size / size;
    Job { pattern: Pattern::Write, size, depth, first_place, ..*job }
}

/// The job that ages the span with random writes. They are like the job's own if those are random
/// writes, and otherwise of 4 KiB. Their addresses are not those that the job will use.
pub fn ageing(job: &Job) -> Job {
    let page = AGEING_SIZE.max(job.namespace.block_size);
    let is_like = job.pattern == Pattern::Randwrite
        || job.namespace.kind != Kind::Blocks
        || job.span < page
        || !(job.first_place * job.size).is_multiple_of(page);
    let size = if is_like { job.size } else { page };
    let first_place = job.first_place * job.size / size;
    Job { pattern: Pattern::Randwrite, size, first_place, seed: !job.seed, ..*job }
}

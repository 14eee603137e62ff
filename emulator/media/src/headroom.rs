//! Refusing to take memory that the machine or a cgroup cannot spare.
//!
//! Linux promises any amount of memory, and kills a process when the promise cannot be kept. So a
//! store asks here before it fills new pages. Each thread measures what is left, and then takes a
//! small share of that before it measures again.

use std::cell::Cell;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use crate::DiskFault;

const MIB: u64 = 1 << 20;
/// The most that a write takes beyond its bytes: pages that it only begins, bitmaps and page tables.
const OVERHEAD: usize = 16 << 10;
const LARGEST_MARGIN: u64 = 512 * MIB;

/// Where a version of cgroups has its memory controller, and what it calls the files and figures.
struct Hierarchy {
    controller: &'static str,
    root: &'static str,
    limit: &'static str,
    usage: &'static str,
    page_cache: [&'static str; 2],
}

const HIERARCHIES: [Hierarchy; 2] = [
    Hierarchy {
        controller: "",
        root: "sys/fs/cgroup",
        limit: "memory.max",
        usage: "memory.current",
        page_cache: ["active_file", "inactive_file"],
    },
    Hierarchy {
        controller: "memory",
        root: "sys/fs/cgroup/memory",
        limit: "memory.limit_in_bytes",
        usage: "memory.usage_in_bytes",
        page_cache: ["total_active_file", "total_inactive_file"],
    },
];

/// The memory of the machine or of one cgroup, in bytes.
#[derive(Debug, PartialEq, Eq)]
struct Pool {
    cgroup: Option<PathBuf>,
    size: u64,
    available: u64,
}

impl Pool {
    /// What is left for everything else that runs there.
    fn margin(&self) -> u64 {
        (self.size / 16).clamp(16 * MIB, LARGEST_MARGIN)
    }

    /// What the drive may take.
    fn spare(&self) -> u64 {
        self.available.saturating_sub(self.margin())
    }
}

thread_local! {
    static ALLOWANCE: Cell<u64> = const { Cell::new(0) };
}
/// Whether the user has been told of the present shortage.
static REPORTED: AtomicBool = AtomicBool::new(false);

/// Fails if so many more bytes of memory would bring the OOM killer near.
#[inline]
pub fn reserve_memory(bytes: usize) -> Result<(), DiskFault> {
    let wanted = bytes as u64;
    ALLOWANCE.set(ALLOWANCE.get().checked_sub(wanted).map_or_else(|| measure(wanted), Ok)?);
    Ok(())
}

/// As [`reserve_memory`], for bytes that may lie far from all others in a sparse region.
#[inline]
pub fn reserve_pages(bytes: usize) -> Result<(), DiskFault> {
    reserve_memory(bytes + OVERHEAD)
}

/// Returns the allowance that is left after `wanted`.
#[cold]
fn measure(wanted: u64) -> Result<u64, DiskFault> {
    let Some(pool) = tightest(Path::new("/")) else { return Ok(LARGEST_MARGIN) };
    if let Some(left) = pool.spare().checked_sub(wanted) {
        if left > pool.margin() {
            REPORTED.store(false, Ordering::Relaxed);
        }
        return Ok((left / 32).min(pool.margin() / 2));
    }
    if !REPORTED.swap(true, Ordering::Relaxed) {
        let whose = pool.cgroup.map(|path| format!("the cgroup {}", path.display()));
        log::error!(
            "out of memory: {} has {} MiB left of {}, so writes that need more get Write Fault; \
             deallocate some data, allow more memory, or keep the drive on a disk with --image",
            whose.as_deref().unwrap_or("this machine"),
            pool.available / MIB,
            pool.size / MIB,
        );
    }
    Err(DiskFault)
}

/// The number that follows a name at the start of a line.
fn figure(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
}

/// The pool with the least to spare, by the files under `root`.
fn tightest(root: &Path) -> Option<Pool> {
    let read = |name| fs::read_to_string(root.join(name)).unwrap_or_default();
    let mut pools = Vec::from_iter(machine(&read("proc/meminfo")));
    for line in read("proc/self/cgroup").lines() {
        let [_, controllers, path] = line.splitn(3, ':').collect::<Vec<_>>()[..] else { continue };
        let is_named = |of: &&Hierarchy| controllers.split(',').any(|name| name == of.controller);
        for hierarchy in HIERARCHIES.iter().filter(is_named) {
            // A container may see only its own cgroup, mounted as the root.
            let levels = Path::new(path.trim_start_matches('/')).ancestors();
            let directories = levels.map(|level| root.join(hierarchy.root).join(level));
            pools.extend(directories.filter_map(|directory| hierarchy.pool(directory)));
        }
    }
    pools.into_iter().min_by_key(Pool::spare)
}

fn machine(meminfo: &str) -> Option<Pool> {
    let sum = |memory, swap| Some((figure(meminfo, memory)? + figure(meminfo, swap)?) << 10);
    let (size, available) = (sum("MemTotal:", "SwapTotal:")?, sum("MemAvailable:", "SwapFree:")?);
    Some(Pool { cgroup: None, size, available })
}

impl Hierarchy {
    /// None if that cgroup has no limit, which version 1 shows as a huge number.
    fn pool(&self, directory: PathBuf) -> Option<Pool> {
        let read = |name| fs::read_to_string(directory.join(name)).ok();
        let size = figure(&read(self.limit)?, "").filter(|size| *size < 1 << 62)?;
        let (usage, stat) = (figure(&read(self.usage)?, "")?, read("memory.stat")?);
        let reclaimable: u64 = self.page_cache.iter().filter_map(|name| figure(&stat, name)).sum();
        let available = size.saturating_sub(usage.saturating_sub(reclaimable));
        Some(Pool { cgroup: Some(directory), size, available })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MEMINFO: &str = "MemTotal: 8388608 kB\nMemFree: 1 kB\nMemAvailable: 1048576 kB\n\
                           SwapTotal: 1048576 kB\nSwapFree: 524288 kB\n";

    /// The size of the tightest pool and what it has left, in MiB.
    fn tightest_of(files: &[(&str, &str)]) -> (u64, u64) {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in [("proc/meminfo", MEMINFO)].iter().chain(files) {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let pool = tightest(root.path()).unwrap();
        (pool.size / MIB, pool.available / MIB)
    }

    #[test]
    fn without_a_limit_the_machine_counts_with_its_swap() {
        let files = [("proc/self/cgroup", "0::/a\n"), ("sys/fs/cgroup/a/memory.max", "max\n")];
        assert_eq!(tightest_of(&files), (9216, 1536));
    }

    #[test]
    fn the_limit_of_a_parent_counts_and_its_page_cache_is_available() {
        let files = [
            ("proc/self/cgroup", "0::/a/b\n"),
            ("sys/fs/cgroup/a/b/memory.max", "max\n"),
            ("sys/fs/cgroup/a/memory.max", "104857600\n"),
            ("sys/fs/cgroup/a/memory.current", "94371840\n"),
            ("sys/fs/cgroup/a/memory.stat", "file 9\ninactive_file 2097152\nactive_file 1048576\n"),
        ];
        assert_eq!(tightest_of(&files), (100, 13));
    }

    #[test]
    fn a_container_finds_its_version_1_cgroup_at_the_root() {
        let files = [
            ("proc/self/cgroup", "5:cpu:/\n4:memory:/docker/1\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "104857600\n"),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "52428800\n"),
            ("sys/fs/cgroup/memory/memory.stat", "active_file 9\ntotal_active_file 1048576\n"),
        ];
        assert_eq!(tightest_of(&files), (100, 51));
    }
}

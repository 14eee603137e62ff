//! What Linux's block layer adds to a namespace of blocks: its ioctls, and `fallocate`.

pub mod limits;
mod ranges;
mod zones;

use nvmelab_link::Facts;
use nvmelab_spec::zoned::SendAction;
use rustix::io::{Errno, Result};

pub use self::ranges::fallocate;
use crate::node::Node;
use crate::{memory, require};

pub const SECTOR: u64 = 512;

const BLKROGET: u32 = 0x125e;
const BLKRRPART: u32 = 0x125f;
const BLKGETSIZE: u32 = 0x1260;
const BLKFLSBUF: u32 = 0x1261;
const BLKSSZGET: u32 = 0x1268;
const BLKBSZGET: u32 = 0x8008_1270;
const BLKBSZSET: u32 = 0x4008_1271;
const BLKGETSIZE64: u32 = 0x8008_1272;
const BLKIOMIN: u32 = 0x1278;
const BLKIOOPT: u32 = 0x1279;
const BLKALIGNOFF: u32 = 0x127a;
const BLKPBSZGET: u32 = 0x127b;
const BLKGETZONESZ: u32 = 0x8004_1284;
const BLKGETNRZONES: u32 = 0x8004_1285;
const BLKSECTGET: u32 = 0x1267;
const BLKDISCARD: u32 = 0x1277;
const BLKDISCARDZEROES: u32 = 0x127c;
const BLKSECDISCARD: u32 = 0x127d;
const BLKROTATIONAL: u32 = 0x127e;
const BLKZEROOUT: u32 = 0x127f;
const BLKREPORTZONE: u32 = 0xc010_1282;
const BLKRESETZONE: u32 = 0x4010_1283;
const BLKOPENZONE: u32 = 0x4010_1286;
const BLKCLOSEZONE: u32 = 0x4010_1287;
const BLKFINISHZONE: u32 = 0x4010_1288;

pub fn is_read_only(facts: &Facts) -> bool {
    facts.write_protected != 0 || facts.may_write == 0
}

pub fn zone_count(facts: &Facts) -> u64 {
    facts.bytes.checked_div(facts.zone_bytes).unwrap_or(0)
}

pub fn ioctl(node: Node, code: u32, argument: u64) -> Result<()> {
    let facts = node.target.facts()?;
    let small = |number: u64| memory::store(argument, u32::try_from(number).unwrap_or(u32::MAX));
    let short = |number: u64| memory::store(argument, u16::try_from(number).unwrap_or(u16::MAX));
    let manage = |action| zones::manage(node, &facts, action, argument);
    match code {
        BLKGETSIZE64 => memory::store(argument, facts.bytes),
        BLKGETSIZE => memory::store(argument, facts.bytes / SECTOR),
        BLKSSZGET | BLKPBSZGET | BLKIOMIN | BLKBSZGET => small(facts.block_size.into()),
        BLKIOOPT | BLKALIGNOFF | BLKDISCARDZEROES => small(0),
        BLKSECTGET => short(limits::largest_transfer()? / SECTOR),
        BLKROTATIONAL => short(0),
        BLKROGET => small(is_read_only(&facts).into()),
        // nvme-cli asks for these after a format. There are no partitions and no cache to renew.
        BLKRRPART | BLKFLSBUF => Ok(()),
        BLKBSZSET => require(memory::load::<u32>(argument)? == facts.block_size, Errno::INVAL),
        BLKDISCARD => ranges::discard(node, &facts, argument),
        BLKZEROOUT => ranges::zero_out(node, &facts, argument),
        // Linux has no secure erase for NVMe.
        BLKSECDISCARD => Err(if node.is_open_for(true) { Errno::OPNOTSUPP } else { Errno::BADF }),
        BLKGETZONESZ => small(facts.zone_bytes / SECTOR),
        BLKGETNRZONES => small(zone_count(&facts)),
        BLKREPORTZONE => zones::report(&facts, argument),
        BLKRESETZONE => manage(SendAction::Reset),
        BLKOPENZONE => manage(SendAction::Open),
        BLKCLOSEZONE => manage(SendAction::Close),
        BLKFINISHZONE => manage(SendAction::Finish),
        _ => Err(Errno::NOTTY),
    }
}

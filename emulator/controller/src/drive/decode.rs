//! A command in words, for the trace.

use std::fmt::Debug;

use nvmelab_spec::command::qword;
use nvmelab_spec::feature::FeatureId;
use nvmelab_spec::identify::{Cns, Csi};
use nvmelab_spec::log::LogId;
use nvmelab_spec::nvm::{CopyCdw12, IoCdw12};
use nvmelab_spec::placement::{Directive, DirectiveCdw11, WriteCdw13};
use nvmelab_spec::zoned::{SendAction, SendCdw13};
use nvmelab_spec::{Command, admin, compute, kv, nvm, zoned};
use zerocopy::IntoBytes;

/// Its name, and its main fields. An admin command has no set.
pub fn describe(set: Option<Csi>, command: &Command) -> (String, String) {
    let opcode = command.opcode;
    let (name, detail): (&dyn Debug, _) = match set {
        None => (&admin::Opcode(opcode), of_admin(command)),
        Some(Csi::KeyValue) => (&kv::Opcode(opcode), of_pairs(command)),
        Some(Csi::Zoned) if opcode >= zoned::Opcode::ManagementSend.0 => {
            (&zoned::Opcode(opcode), of_zones(command))
        }
        Some(Csi::Memory) => (&compute::MemoryOpcode(opcode), of_memory(command)),
        Some(Csi::Compute) => (&compute::Opcode(opcode), of_programs(command)),
        Some(_) => (&nvm::Opcode(opcode), of_blocks(command)),
    };
    (format!("{name:?}"), detail)
}

/// Those that are not zero.
fn dwords(command: &Command) -> String {
    let Command { cdw10, cdw11, cdw12, cdw13, cdw14, cdw15, .. } = *command;
    let used =
        (10..).zip([cdw10, cdw11, cdw12, cdw13, cdw14, cdw15]).filter(|(_, value)| *value != 0);
    used.map(|(number, value)| format!("cdw{number}={value:#x}")).collect::<Vec<_>>().join(" ")
}

fn of_admin(command: &Command) -> String {
    let [low, ..] = command.cdw10.to_le_bytes();
    let subject = match admin::Opcode(command.opcode) {
        admin::Opcode::Identify => format!("cns={:?} ", Cns(low)),
        admin::Opcode::GetLogPage => format!("log={:?} ", LogId(low)),
        admin::Opcode::GetFeatures | admin::Opcode::SetFeatures => {
            format!("feature={:?} ", FeatureId(low))
        }
        admin::Opcode::DirectiveSend | admin::Opcode::DirectiveReceive => {
            format!("directive={:?} ", Directive(DirectiveCdw11::from(command.cdw11).dtype()))
        }
        _ => String::new(),
    };
    (subject + &dwords(command)).trim_end().into()
}

fn of_blocks(command: &Command) -> String {
    let (lba, cdw12) = (qword(command.cdw10, command.cdw11), IoCdw12::from(command.cdw12));
    match nvm::Opcode(command.opcode) {
        nvm::Opcode::DatasetManagement => {
            format!("ranges={} cdw11={:#x}", (command.cdw10 & 0xff) + 1, command.cdw11)
        }
        nvm::Opcode::Copy => {
            let ranges = u16::from(CopyCdw12::from(command.cdw12).nr()) + 1;
            format!("lba={lba} ranges={ranges}{}", options(command))
        }
        nvm::Opcode::Write
        | nvm::Opcode::Read
        | nvm::Opcode::WriteUncorrectable
        | nvm::Opcode::Compare
        | nvm::Opcode::WriteZeroes
        | nvm::Opcode::Verify => {
            format!("lba={lba} blocks={}{}", u32::from(cdw12.nlb()) + 1, options(command))
        }
        _ => dwords(command),
    }
}

fn options(command: &Command) -> String {
    let (cdw12, dspec) = (IoCdw12::from(command.cdw12), WriteCdw13::from(command.cdw13).dspec());
    let prinfo = cdw12.prinfo().into_bits();
    let all = [
        (cdw12.fua(), " fua".into()),
        (prinfo != 0, format!(" prinfo={prinfo:#x}")),
        (cdw12.dtype() == Directive::Streams.0, format!(" stream={dspec}")),
        (cdw12.dtype() == Directive::DataPlacement.0, format!(" pid={dspec}")),
        (command.flags.fuse() != 0, format!(" fuse={}", command.flags.fuse())),
    ];
    all.into_iter().filter_map(|(present, text)| present.then_some(text)).collect()
}

fn of_zones(command: &Command) -> String {
    let (lba, send) = (qword(command.cdw10, command.cdw11), SendCdw13::from(command.cdw13));
    match zoned::Opcode(command.opcode) {
        zoned::Opcode::Append => {
            let blocks = u32::from(IoCdw12::from(command.cdw12).nlb()) + 1;
            format!("lba={lba} blocks={blocks}{}", options(command))
        }
        zoned::Opcode::ManagementSend if send.select_all() => {
            format!("action={:?} all", SendAction(send.zsa()))
        }
        zoned::Opcode::ManagementSend => format!("action={:?} lba={lba}", SendAction(send.zsa())),
        _ => dwords(command),
    }
}

fn of_memory(command: &Command) -> String {
    let start = qword(command.cdw10, command.cdw11);
    match compute::MemoryOpcode(command.opcode) {
        compute::MemoryOpcode::Flush => String::new(),
        compute::MemoryOpcode::MemoryCopy => {
            format!("start={start} bytes={}", qword(command.cdw2, command.cdw3))
        }
        _ => format!("start={start} bytes={}", command.cdw12),
    }
}

fn of_programs(command: &Command) -> String {
    let cdw2 = compute::ExecuteCdw2::from(command.cdw2);
    format!("program={} set={} {}", cdw2.pind(), cdw2.rsid(), dwords(command)).trim_end().into()
}

fn of_pairs(command: &Command) -> String {
    let key = [command.cdw2, command.cdw3, command.cdw14, command.cdw15];
    let length = kv::KeyCdw11::from(command.cdw11).length().min(kv::LONGEST_KEY);
    let key = key.as_bytes()[..length.into()].escape_ascii();
    match kv::Opcode(command.opcode) {
        kv::Opcode::Store | kv::Opcode::Retrieve | kv::Opcode::List => {
            format!("key=\"{key}\" bytes={}", command.cdw10)
        }
        kv::Opcode::Delete | kv::Opcode::Exist => format!("key=\"{key}\""),
        _ => dwords(command),
    }
}

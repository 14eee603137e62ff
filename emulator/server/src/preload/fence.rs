//! Keeps even a program that the library cannot enter away from this machine's own NVMe drives.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use landlock::{
    AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetStatus, path_beneath_rules,
};

fn entries(directory: &str) -> io::Result<Vec<PathBuf>> {
    std::fs::read_dir(directory)?.map(|entry| Ok(entry?.path())).collect()
}

fn is_nvme(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    matches!(name, [b'n', b'v', b'm', b'e', b'0'..=b'9', ..] | [b'n', b'g', b'0'..=b'9', ..])
}

/// Binds this thread and what it starts. On a machine without such drives, it does nothing.
pub fn keep_from_real_drives() -> Result<()> {
    let (real, others): (Vec<_>, Vec<_>) =
        entries("/dev").unwrap_or_default().into_iter().partition(|path| is_nvme(path));
    if real.is_empty() {
        return Ok(());
    }
    // Landlock can only allow, so everything else is allowed. A link would allow what it leads to.
    let outside = entries("/").context("cannot list /")?.into_iter().filter(|path| path != "/dev");
    let allowed = outside.chain(others).filter(|path| !path.is_symlink());
    let opening = AccessFs::ReadFile | AccessFs::WriteFile;
    // Any ruleset forbids moving files between directories, unless it says otherwise.
    let ruleset = Ruleset::default().handle_access(opening | AccessFs::Refer)?.create()?;
    let ruleset = ruleset.add_rules(path_beneath_rules(allowed, opening))?;
    let status = ruleset.add_rules(path_beneath_rules(["/"], AccessFs::Refer))?.restrict_self()?;
    if status.ruleset == RulesetStatus::NotEnforced {
        log::warn!(
            "this kernel has no Landlock, so a static program could open the real {}; run as a \
             user who cannot",
            real[0].display()
        );
    }
    Ok(())
}

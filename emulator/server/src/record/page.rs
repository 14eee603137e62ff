//! Calling back the Python package, which draws the pages.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// The `nvmelab` command sets this to its own interpreter.
const PYTHON_VARIABLE: &str = "NVMELAB_PYTHON";

pub const PAGE: &str = "index.html";

/// The arguments that follow are those of `nvmelab/recording/__main__.py`.
pub fn command() -> Result<Command> {
    let python = std::env::var_os(PYTHON_VARIABLE).context(
        "only the `nvmelab` command can draw a page; run that in place of nvmelab-emulator, or \
         record with --no-page",
    )?;
    let mut command = Command::new(python);
    // Without -P, a module in the working directory could take the place of one of Python's.
    command.args(["-P", "-m", "nvmelab.recording"]);
    Ok(command)
}

/// Ctrl-C does not reach it, so a second one does not cost the page.
fn run(arguments: &[&OsStr]) -> Result<()> {
    let done = command()?.args(arguments).stdin(Stdio::null()).process_group(0).output();
    let done = done.with_context(|| format!("cannot run the Python in {PYTHON_VARIABLE}"))?;
    let complaint = String::from_utf8_lossy(&done.stderr);
    ensure!(done.status.success(), "{}", complaint.trim().trim_start_matches("nvmelab: "));
    Ok(())
}

pub fn check() -> Result<()> {
    run(&["--check".as_ref()])
}

pub fn draw(directory: &Path) -> Result<()> {
    run(&["--".as_ref(), directory.as_ref()])
}

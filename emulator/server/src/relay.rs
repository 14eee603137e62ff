//! Standing for a child process: passing signals on to it, and taking its exit status.

#![expect(unsafe_code)]

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::{io, mem};

use rustix::process::{Pid, WaitOptions};

const FORWARDED: [libc::c_int; 6] =
    [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGUSR1, libc::SIGUSR2];

pub struct Relay {
    /// The signals that this process waits for, and its mask before it blocked them.
    awaited: libc::sigset_t,
    mask: libc::sigset_t,
}

impl Relay {
    /// Blocks the signals that are for the child. Call it before any thread is started.
    pub fn new() -> Self {
        // SAFETY: the sets are initialised before they are used.
        unsafe {
            let (mut awaited, mut mask) = (mem::zeroed(), mem::zeroed());
            libc::sigemptyset(&raw mut awaited);
            // With SIGXFSZ blocked, `ulimit -f` gives an error, not death.
            for signal in FORWARDED.into_iter().chain([libc::SIGCHLD, libc::SIGXFSZ]) {
                libc::sigaddset(&raw mut awaited, signal);
            }
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            libc::pthread_sigmask(libc::SIG_BLOCK, &raw const awaited, &raw mut mask);
            Self { awaited, mask }
        }
    }

    /// Has a command start with the mask that this process started with.
    pub fn unblock_in<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        let mask = self.mask;
        // SAFETY: the mask has been initialised, and the call is async-signal-safe.
        unsafe {
            command.pre_exec(move || {
                libc::sigprocmask(libc::SIG_SETMASK, &raw const mask, std::ptr::null_mut());
                Ok(())
            })
        }
    }

    /// Passes signals on to a child. Returns its exit status, or 128 plus the signal that ended it.
    pub fn stand_for(&self, child: Pid) -> io::Result<ExitCode> {
        loop {
            if let Some((_, status)) = rustix::process::waitpid(Some(child), WaitOptions::NOHANG)? {
                let code = status.exit_status().or(status.terminating_signal().map(|it| 128 + it));
                return Ok(code.and_then(|code| u8::try_from(code).ok()).unwrap_or(1).into());
            }
            // SAFETY: zeroes are a valid `siginfo_t`, and the child has not been reaped.
            unsafe {
                let mut details: libc::siginfo_t = mem::zeroed();
                let signal = libc::sigwaitinfo(&raw const self.awaited, &raw mut details);
                // The terminal sends its keys' signals to the child too.
                let typed = details.si_code == libc::SI_KERNEL && signal != libc::SIGHUP;
                if FORWARDED.contains(&signal) && !typed {
                    libc::kill(child.as_raw_pid(), signal);
                }
            }
        }
    }
}

//! The process at the other end of a device's socket.

use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use nvmelab_host::Driver;
use rustix::process::{Pid, Signal, kill_process};

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Server(Pid);

impl Server {
    /// None if it is in a PID namespace out of our sight, a case that rustix cannot represent.
    #[expect(unsafe_code)]
    pub fn of(driver: &Driver) -> Option<Self> {
        let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
        let mut length = size_of_val(&peer).try_into().ok()?;
        let (socket, value) = (driver.socket()?.as_raw_fd(), (&raw mut peer).cast());
        // SAFETY: the kernel writes at most `length` bytes. A failure leaves the PID zero.
        unsafe {
            libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, value, &mut length)
        };
        Pid::from_raw(peer.pid).map(Self)
    }

    pub fn pid(self) -> Pid {
        self.0
    }

    /// The time that all of the server's threads have had so far.
    pub fn cpu_time(self) -> Option<Duration> {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.0)).ok()?;
        let user_and_system = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
        let ticks: Option<u64> = user_and_system.map(|field| field.parse::<u64>().ok()).sum();
        Some(Duration::from_millis(ticks? * 1000 / rustix::param::clock_ticks_per_second()))
    }

    pub fn pause(self) -> Result<Paused> {
        let waker = Command::new("/bin/sh")
            .args(["-c", r#"read -r _; kill -CONT "$0""#, &self.0.to_string()])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        let paused = Paused(waker);
        kill_process(self.0, Signal::STOP).with_context(|| {
            format!("--pause cannot stop process {}; run as the user that owns it", self.0)
        })?;
        Ok(paused)
    }
}

/// A shell resumes the server when its input closes, so even a kill of this process does that.
pub struct Paused(Child);

impl Drop for Paused {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

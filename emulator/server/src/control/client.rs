//! The other end of the control socket.

use std::io::{BufRead, BufReader, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use serde_json::value::RawValue;

use super::requests::Request;

const PATIENCE: Duration = Duration::from_secs(30);
const SILENT: &str =
    "no answer; check that the emulator is running, and that this is its --control";

pub struct Client(BufReader<UnixStream>);

pub struct Received<T> {
    pub result: T,
    /// Whether the emulator has sent it because it is stopping.
    pub is_last: bool,
}

#[derive(Deserialize)]
struct Answer<'a> {
    /// It is None for a null too.
    #[serde(borrow)]
    result: Option<&'a RawValue>,
    error: Option<String>,
    #[serde(default)]
    last: bool,
}

impl Client {
    pub fn connect(path: &Path) -> Result<Self> {
        Self::over(UnixStream::connect(path).map_err(|error| {
            let path = path.display();
            anyhow!(
                "cannot connect to {path}: {error}; start `nvmelab serve` with --control {path}"
            )
        })?)
    }

    pub(super) fn over(stream: UnixStream) -> Result<Self> {
        stream.set_read_timeout(Some(PATIENCE))?;
        Ok(Self(BufReader::new(stream)))
    }

    pub fn ask<T: DeserializeOwned>(&mut self, request: &Request) -> Result<T> {
        self.send(request);
        Ok(self.receive()?.result)
    }

    /// A failure shows in [`Self::receive`], since the emulator may have said why before it closed.
    pub fn send(&mut self, request: &Request) {
        let _ = self.0.get_ref().write_all(format!("{}\n", json!(request)).as_bytes());
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> Result<Received<T>> {
        let mut line = String::new();
        let answer =
            self.0.read_line(&mut line).ok().and_then(|_| serde_json::from_str(&line).ok());
        let Answer { result, error, last } = answer.context(SILENT)?;
        if let Some(error) = error {
            bail!("{error}");
        }
        let result = serde_json::from_str(result.map_or("null", RawValue::get))?;
        Ok(Received { result, is_last: last })
    }

    /// Whether some of an answer has been read already, which its descriptor does not show.
    pub fn has_read_ahead(&self) -> bool {
        !self.0.buffer().is_empty()
    }
}

impl AsFd for Client {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.get_ref().as_fd()
    }
}

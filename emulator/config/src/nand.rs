//! The `[latency.flash]` table.

use nvmelab_media::flash::{NandSettings, PAGE};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Size;
use crate::check::{Checked, check, check_range};
use crate::size::check_power_of_two;
use crate::units::{Bandwidth, Time};

const LONGEST: Time = Time(1_000_000_000);

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NandConfig {
    /// The number of channels: up to 64.
    channels: u16,
    /// The dies on each channel: up to 64.
    dies: u16,
    /// The planes in each die: up to 16. One operation can use a page or a block in each.
    planes: u16,
    /// What a plane reads or programs at once.
    page_size: Size,
    /// What one erase clears in a plane.
    block_size: Size,
    /// The time to read a page: up to a second.
    page_read: Time,
    /// The time to program a page: up to a second.
    page_program: Time,
    /// The time to erase a block: up to a second.
    erase: Time,
    /// The time to read a page of `flash.slc_cache`. By default it is `page_read`.
    #[serde(skip_serializing_if = "Option::is_none")]
    slc_read: Option<Time>,
    /// The time to program a page of `flash.slc_cache`. By default it is `page_program`.
    #[serde(skip_serializing_if = "Option::is_none")]
    slc_program: Option<Time>,
    /// The time that a read takes to suspend a program. By default no program is suspended.
    #[serde(skip_serializing_if = "Option::is_none")]
    program_suspend: Option<Time>,
    /// The time that a read takes to suspend an erase. By default no erase is suspended.
    #[serde(skip_serializing_if = "Option::is_none")]
    erase_suspend: Option<Time>,
    /// Whether a host's read goes ahead of the operations that its die has not begun.
    reads_first: bool,
    /// The bandwidth of each channel. By default there is no limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    channel_bandwidth: Option<Bandwidth>,
    /// Whether a die works on while its channel carries the page of another operation.
    cache_register: bool,
    /// The write buffer: a multiple of `page_size` times `planes`, or 0 for none.
    write_buffer: Size,
}

impl Default for NandConfig {
    fn default() -> Self {
        Self {
            channels: 8,
            dies: 4,
            planes: 1,
            page_size: Size(16 << 10),
            block_size: Size(4 << 20),
            page_read: Time(0),
            page_program: Time(0),
            erase: Time(0),
            slc_read: None,
            slc_program: None,
            program_suspend: None,
            erase_suspend: None,
            reads_first: true,
            channel_bandwidth: None,
            cache_register: true,
            write_buffer: Size(4 << 20),
        }
    }
}

fn key(name: &str) -> String {
    format!("latency.flash.{name}")
}

impl NandConfig {
    pub fn settings(&self) -> NandSettings {
        NandSettings {
            channels: self.channels.into(),
            dies: self.dies.into(),
            planes: self.planes.into(),
            page_size: self.page_size.0,
            block_size: self.block_size.0,
            page_read: self.page_read.0,
            page_program: self.page_program.0,
            slc_read: self.slc_read.unwrap_or(self.page_read).0,
            slc_program: self.slc_program.unwrap_or(self.page_program).0,
            erase: self.erase.0,
            program_suspend: self.program_suspend.map(|time| time.0),
            erase_suspend: self.erase_suspend.map(|time| time.0),
            reads_first: self.reads_first,
            transfer: self.channel_bandwidth.map_or(0, |bandwidth| bandwidth.time_for(PAGE)),
            cache_register: self.cache_register,
            write_buffer: self.write_buffer.0,
        }
    }

    pub(crate) fn validate(&self, has_slc_cache: bool) -> Checked {
        check_range(&key("channels"), self.channels, 1..=64)?;
        check_range(&key("dies"), self.dies, 1..=64)?;
        check_range(&key("planes"), self.planes, 1..=16)?;
        check_power_of_two(&key("page_size"), self.page_size, Size(PAGE)..=Size(1 << 20))?;
        check_range(&key("block_size"), self.block_size, self.page_size..=Size(16 << 30))?;
        check_range(&key("write_buffer"), self.write_buffer, Size(0)..=Size(1 << 30))?;
        let row = Size(self.page_size.0 * u64::from(self.planes));
        let rows = if self.planes > 1 { "multi-plane pages" } else { "pages" };
        self.write_buffer.check_multiple(&key("write_buffer"), row, rows)?;
        let times = [self.page_read, self.page_program, self.erase];
        for (name, time) in ["page_read", "page_program", "erase"].into_iter().zip(times) {
            check_range(&key(name), time, Time(0)..=LONGEST)?;
        }
        for (name, time) in [("slc_read", self.slc_read), ("slc_program", self.slc_program)] {
            let Some(time) = time else { continue };
            check(
                has_slc_cache,
                &key(name),
                || "there is no SLC cache; remove it, or start the drive with flash.slc_cache",
            )?;
            check_range(&key(name), time, Time(0)..=LONGEST)?;
        }
        check(
            times != [Time(0); 3] || self.channel_bandwidth.is_some(),
            "latency.flash",
            || "nothing would take time; set page_read, page_program, erase or channel_bandwidth",
        )?;
        check(
            self.cache_register || self.channel_bandwidth.is_some(),
            &key("cache_register"),
            || "transfers take no time; remove it, or set channel_bandwidth",
        )?;
        self.validate_suspension()
    }

    fn validate_suspension(&self) -> Checked {
        for (name, suspension, of, duration) in [
            ("program_suspend", self.program_suspend, "page_program", self.page_program),
            ("erase_suspend", self.erase_suspend, "erase", self.erase),
        ] {
            let Some(time) = suspension else { continue };
            check(
                self.reads_first,
                &key(name),
                || "no read goes ahead of anything; remove it, or set reads_first to true",
            )?;
            check(time < duration, &key(name), || {
                format!(
                    "{of} takes only {duration}, so nothing would be suspended; use less, or remove it"
                )
            })?;
        }
        Ok(())
    }
}

//! What the flash does while no I/O command comes.
//!
//! It empties one unit at a time, and starts the next when the dies have finished. Each step is
//! booked for its own time, so the outcome does not depend on when the drive gets a turn.

use crate::subsystem::Subsystem;
use crate::subsystem::timing::media::Media;

impl Subsystem {
    #[inline]
    fn idle_delay(&self) -> Option<u64> {
        self.flash.first()?.config.idle_delay()
    }

    /// Does the idle work that comes before a command, and returns the command's time. None if the
    /// drive never has such work. `arrival` is known only if commands take time.
    #[inline]
    pub fn end_idle_time(&mut self, arrival: u64) -> Option<u64> {
        self.idle_delay()?;
        let now = if self.timing.is_some() { arrival } else { self.clock.now() };
        self.use_idle_time(now);
        Some(now)
    }

    /// Takes note that the host keeps the flash busy until then.
    pub fn postpone_idle_work(&mut self, busy_until: u64) {
        let due = self.idle_delay().map(|delay| busy_until.saturating_add(delay));
        self.background.idle_work = self.background.idle_work.max(due);
    }

    /// Takes each step that starts by `now`.
    pub fn use_idle_time(&mut self, now: u64) {
        while let Some(due) = self.background.idle_work.filter(|due| *due <= now) {
            let nand = self.timing.as_mut().and_then(|timing| timing.nand.as_mut());
            let busy_until = nand.as_ref().map(|nand| nand.idle_at()).filter(|until| *until > due);
            let mut media = Media::new(nand, due, false);
            // A failing disk ends the work, and is reported to the next write.
            let work = |flash: &mut super::Flash| {
                flash.work_while_idle(&mut self.health, &mut media) == Ok(true)
            };
            self.background.idle_work =
                busy_until.or_else(|| self.flash.iter_mut().any(work).then_some(due));
        }
    }
}

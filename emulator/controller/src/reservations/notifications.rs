//! The Reservation Notification log (Base §5.1.12.1.32).

use std::collections::VecDeque;

use nvmelab_spec::Command;
use nvmelab_spec::admin::Event;
use nvmelab_spec::reservation::{Notification, NotificationType};
use zerocopy::IntoBytes;

use crate::controller::Controller;
use crate::error::Result;

/// As many as the first can tell of, and itself.
const KEPT: usize = 256;

#[derive(Default)]
pub struct Notifications {
    oldest_first: VecDeque<Notification>,
    count: u64,
}

impl Controller {
    pub(super) fn notify(&mut self, nsid: u32, kind: NotificationType) {
        let mask = self.common.reservation_masks.get(&nsid).unwrap_or(&0);
        if mask >> kind.0 & 1 == 1 || self.subsystem.namespaces.get_active(nsid).is_none() {
            return;
        }
        let Notifications { oldest_first, count } = &mut self.live.notifications;
        *count += 1;
        match oldest_first.get_mut(KEPT - 1) {
            Some(last) => last.count = *count,
            None => oldest_first.push_back(Notification {
                count: *count,
                kind: kind.0,
                nsid,
                ..Default::default()
            }),
        }
        self.raise(Event::RESERVATION_LOG_AVAILABLE);
    }
}

pub fn log(controller: &mut Controller, _: &Command) -> Result<Vec<u8>> {
    let waiting = &mut controller.live.notifications.oldest_first;
    let mut oldest = waiting.pop_front().unwrap_or_default();
    oldest.available = waiting.len().try_into().unwrap_or(u8::MAX);
    Ok(oldest.as_bytes().to_vec())
}

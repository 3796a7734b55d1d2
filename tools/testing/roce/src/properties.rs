// SPDX-License-Identifier: GPL-2.0

//! What must hold for any input. The tests feed these seeded bytes, and the fuzzers their own.

mod conversation;
mod formats;
mod hostile;

pub use conversation::conversation;
pub use formats::{packet, ring, work_request};
pub use hostile::{attributes, hostile_peer};

use crate::settings;
use roce::{Changes, Mtu, Psn};

/// Bytes read as choices. After the end, every choice is the first.
struct Input<'a>(&'a [u8]);

impl Input<'_> {
    fn byte(&mut self) -> u8 {
        let (&byte, rest) = self.0.split_first().unwrap_or((&0, &[]));
        self.0 = rest;
        byte
    }

    fn word(&mut self) -> u32 {
        u32::from_le_bytes([self.byte(), self.byte(), self.byte(), self.byte()])
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[usize::from(self.byte()) % choices.len()]
    }

    /// Usually `usual`, and now and then anything.
    fn mostly(&mut self, usual: u32) -> u32 {
        if self.byte() < 250 {
            usual
        } else {
            self.word()
        }
    }
}

fn any_settings(input: &mut Input<'_>, mtus: &[u32]) -> Changes {
    let psn = Some(Psn::new(input.pick(&[0, 0xff_ff80, 0xff_ffff, 0x7f_ff00])));
    let depth = Some(input.pick(&[16, 1, 2, 4, 128]));
    Changes {
        receive_psn: psn,
        send_psn: psn,
        mtu: Mtu::new(input.pick(mtus)),
        max_rd_atomic: depth,
        max_dest_rd_atomic: depth,
        min_rnr_timer: Some(input.pick(&[12, 1, 18])),
        ..settings()
    }
}

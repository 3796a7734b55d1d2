// SPDX-License-Identifier: GPL-2.0

//! Who has called a verb.

use crate::{sys, text::until_nul};
use core::fmt::{self, Display, Formatter, Write};
use kernel::{prelude::*, task::Task};

/// Whether the calling task is being ended by a signal.
pub fn is_killed() -> bool {
    // SAFETY: It has no requirements.
    unsafe { sys::rs_current_is_killed() }
}

/// A process as it was at one moment. It shows as `NAME[PID]`.
#[derive(Clone, Copy)]
pub struct Process {
    /// Its ID in the first PID namespace, as in the rest of the kernel's log.
    pub pid: i32,
    name: [u8; sys::RS_TASK_COMM_LEN],
}

impl Process {
    /// The process of the calling task.
    pub fn current() -> Self {
        Self::of(current!().group_leader())
    }

    /// The process whose main thread is `task`. Works in any context.
    pub fn of(task: &Task) -> Self {
        let mut name = [0; sys::RS_TASK_COMM_LEN];
        // SAFETY: The task is held, and the array has the size that the helper fills.
        unsafe { sys::rs_get_task_comm(name.as_mut_ptr(), task.as_ptr().cast()) };
        let pid = task.pid();
        Self { pid, name }
    }

    /// Its name, which it may have chosen itself.
    pub fn name(&self) -> &[u8] {
        until_nul(&self.name)
    }
}

impl Display for Process {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for &byte in self.name() {
            // A space or a line break would let a name pass for another field or line of the log.
            let shown = if byte.is_ascii_graphic() { byte } else { b'_' };
            f.write_char(shown.into())?;
        }
        write!(f, "[{}]", self.pid)
    }
}

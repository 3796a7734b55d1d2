// SPDX-License-Identifier: GPL-2.0

//! A QP's timer. It only wakes a worker, so that many QPs cannot keep a CPU in interrupts.
//!
//! Starting a timer is costly, and an ACK moves or calls off most deadlines. So when the deadline
//! moves later, the timer is left running. When it expires, it restarts itself for the new deadline.

use super::{policy, QpTask};
use crate::clock;
use crate::engine::Signal;
use kernel::impl_has_hr_timer;
use kernel::sync::atomic::Full;
use kernel::sync::{Arc, ArcBorrow};
use kernel::time::hrtimer::{
    ArcHrTimerHandle, HrTimerCallback, HrTimerCallbackContext, HrTimerPointer, HrTimerRestart,
    RelativeMode,
};
use kernel::time::{Delta, Monotonic};
use rdma::sync::AccessOnce;
use roce::Nanos;

pub(super) const NEVER: Nanos = Nanos::MAX;

fn between(earlier: Nanos, later: Nanos) -> Delta {
    Delta::from_nanos(i64::try_from(later.saturating_sub(earlier)).unwrap_or(i64::MAX))
}

/// A timer that has been started. Dropping this cancels it.
pub(super) type Armed = ArcHrTimerHandle<QpTask>;

impl_has_hr_timer! {
    impl HasHrTimer<Self> for QpTask {
        mode: RelativeMode<Monotonic>,
        field: self.timer
    }
}

impl QpTask {
    /// Brings the QP's deadline forward to `latest`, unless it is earlier. Only its owner may call this.
    #[inline]
    pub(super) fn run_by(self: &Arc<Self>, armed: &mut Option<Armed>, latest: Nanos) {
        let deadline = latest.min(self.deadline.read_once());
        self.set_timer(armed, Some(deadline));
    }

    /// Makes the QP run by `deadline`, if there is one. Only its owner may call this.
    #[inline]
    pub(super) fn set_timer(self: &Arc<Self>, armed: &mut Option<Armed>, deadline: Option<Nanos>) {
        let deadline = deadline.unwrap_or(NEVER);
        if deadline < self.deadline.read_once() {
            // We write `deadline` and then read `expiry`, and the timer does the opposite. With a
            // full barrier on both sides, at least one of us sees the other's change.
            self.deadline.xchg(deadline, Full);
        } else {
            self.deadline.write_once(deadline);
        }
        if deadline < self.expiry.read_once() {
            // Drop the old handle first, or it would cancel the new timer.
            *armed = None;
            let now = clock::now();
            let expiry = policy::next_expiry(now, deadline);
            self.expiry.write_once(expiry);
            *armed = Some(self.clone().start(between(now, expiry)));
        }
    }
}

impl HrTimerCallback for QpTask {
    type Pointer<'a> = Arc<Self>;

    fn run(this: ArcBorrow<'_, Self>, mut cx: HrTimerCallbackContext<'_, Self>) -> HrTimerRestart {
        let expired = this.expiry.xchg(NEVER, Full);
        let now = clock::now();
        match this.deadline.read_once() {
            NEVER => {}
            deadline if deadline <= now => Arc::from(this).signal(Signal::Work),
            deadline => {
                let expiry = policy::next_expiry(now, deadline);
                this.expiry.write_once(expiry);
                cx.forward_now(between(expired, expiry));
                return HrTimerRestart::Restart;
            }
        }
        HrTimerRestart::NoRestart
    }
}

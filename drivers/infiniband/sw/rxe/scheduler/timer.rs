// SPDX-License-Identifier: GPL-2.0

//! A QP's timer. It only wakes a worker, so that no number of QPs keeps a CPU in interrupts.
//!
//! Starting a timer is dear, and an ACK moves or calls off most deadlines. So a timer that is set
//! for earlier stays, and catches up with the deadline when it expires.

use super::policy::next_expiry;
use super::QpTask;
use crate::clock::now;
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
    /// Sees that the QP runs by `deadline`, if there is one. For its owner.
    #[inline]
    pub(super) fn set_timer(self: &Arc<Self>, armed: &mut Option<Armed>, deadline: Option<Nanos>) {
        let deadline = deadline.unwrap_or(NEVER);
        // The timer changes `expiry` and then reads `deadline`, so one of us sees the other's change.
        match deadline < self.deadline.read_once() {
            true => _ = self.deadline.xchg(deadline, Full),
            false => self.deadline.write_once(deadline),
        }
        if deadline < self.expiry.read_once() {
            // First, or the old handle would cancel the new expiry.
            *armed = None;
            let now = now();
            let expiry = next_expiry(now, deadline);
            self.expiry.write_once(expiry);
            *armed = Some(self.clone().start(between(now, expiry)));
        }
    }
}

impl HrTimerCallback for QpTask {
    type Pointer<'a> = Arc<Self>;

    fn run(this: ArcBorrow<'_, Self>, mut cx: HrTimerCallbackContext<'_, Self>) -> HrTimerRestart {
        let (expired, now) = (this.expiry.xchg(NEVER, Full), now());
        match this.deadline.read_once() {
            NEVER => {}
            deadline if deadline <= now => Arc::from(this).signal(Signal::Work),
            deadline => {
                let expiry = next_expiry(now, deadline);
                this.expiry.write_once(expiry);
                cx.forward_now(between(expired, expiry));
                return HrTimerRestart::Restart;
            }
        }
        HrTimerRestart::NoRestart
    }
}

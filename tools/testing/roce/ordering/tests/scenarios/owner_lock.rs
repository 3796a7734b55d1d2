// SPDX-License-Identifier: GPL-2.0

// The word as `OwnerLock` and a QP's scheduler use it.

use loom::{cell::Cell, sync::Notify, thread};
use std::rc::Rc;
use word::{OnSignals, Reservation, Unlock, Word};

struct Qp {
    word: Word,
    /// Work that anybody may add before signalling, as to a ring or an inbox.
    posted: AtomicU32,
    /// The owner's alone: loom reports any access that is not ordered after the last.
    done: Cell<u32>,
    waiter: Notify,
}

impl Qp {
    fn post(&self) {
        self.posted.fetch_add(1, Real::Relaxed);
        if self.word.signal_or_lock(1) {
            self.run();
        }
    }

    fn run(&self) {
        loop {
            self.word.take_signals();
            self.done.set(self.posted.load(Real::Relaxed));
            match self.word.unlock(OnSignals::StayLocked) {
                Unlock::Done => return,
                Unlock::WakeWaiter => return self.waiter.notify(),
                Unlock::SignalsPending => {}
            }
        }
    }

    /// A spin that runs out is one in which the owner was not scheduled.
    fn control(&self, reservation: Reservation) {
        self.word.reserve();
        while !self.word.lock_or_sleep(reservation) {
            while !self.word.is_woken() {
                self.waiter.wait();
            }
            self.word.reserve();
        }
        self.done.set(self.done.get());
        if let Unlock::SignalsPending = self.word.unlock(OnSignals::StayLocked) {
            // The driver leaves those to a worker.
            self.word.unlock(OnSignals::Leave);
            if self.word.signal_or_lock(1) {
                self.run();
            }
        }
    }
}

/// Runs `other` beside a poster, and checks that all `posts` were seen.
fn check(other: fn(&Qp), posts: u32) {
    loom::model(move || {
        let qp = Rc::new(Qp {
            word: Word::new(),
            posted: AtomicU32::new(0),
            done: Cell::new(0),
            waiter: Notify::new(),
        });
        let threads = [Qp::post, other].map(|job| {
            let qp = qp.clone();
            thread::spawn(move || job(&qp))
        });
        for thread in threads {
            thread.join().unwrap();
        }
        assert_eq!(qp.done.get(), posts, "work was left");
    });
}

pub(super) fn signallers() {
    check(Qp::post, 2);
}

#[allow(dead_code, reason = "a twin need not fail in every scenario")]
pub(super) fn waiter() {
    check(|qp| qp.control(Reservation::GiveUp), 1);
    check(|qp| qp.control(Reservation::Keep), 1);
}

/// While the waiter is off its CPU, the lock serves others, unless it was told to keep its place.
#[allow(dead_code, reason = "it does not depend on orderings")]
pub(super) fn sleeping_waiter(keep: bool) {
    let reservation = if keep {
        Reservation::Keep
    } else {
        Reservation::GiveUp
    };
    loom::model(move || {
        let word = Word::new();
        assert!(word.signal_or_lock(0));
        word.reserve();
        assert!(!word.lock_or_sleep(reservation) && !word.is_woken());
        assert!(!word.signal_or_lock(1));
        if !keep {
            assert!(matches!(
                word.unlock(OnSignals::StayLocked),
                Unlock::SignalsPending
            ));
            assert_eq!(word.take_signals(), 1);
        }
        assert!(
            matches!(word.unlock(OnSignals::StayLocked), Unlock::WakeWaiter) && word.is_woken()
        );
        assert_eq!(word.signal_or_lock(2), !keep);
        word.reserve();
        assert_eq!(word.lock_or_sleep(reservation), keep);
        assert_eq!(word.signals(), if keep { 3 } else { 2 });
    });
}

// SPDX-License-Identifier: GPL-2.0

// The word as `OwnerLock` and a QP's scheduler use it.

use loom::{cell::Cell, sync::Notify, thread};
use std::rc::Rc;
use word::{OnSignals, Reservation, Unlock, Word};

struct Qp {
    word: Word,
    /// Work that anybody may add before signalling, as to a ring or an inbox.
    posted: AtomicU32,
    /// Only the owner touches this. loom reports any access that is not ordered after the last one.
    done: Cell<u32>,
    waiter: Notify,
}

impl Qp {
    /// Adds work, and runs the QP unless somebody else owns it.
    fn post(&self) {
        self.posted.fetch_add(1, Real::Relaxed);
        if self.word.signal_or_lock(1) {
            self.run();
        }
    }

    /// Does all posted work as the owner, and unlocks.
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

    /// Waits for the lock, as a verb does. The driver spins before it sleeps, which is left out
    /// here: a spin that fails is the same as one during which the owner did not run.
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
            // The driver leaves pending signals to a worker, which these lines stand in for.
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

/// Two threads post work at once.
pub(super) fn signallers() {
    check(Qp::post, 2);
}

/// One thread posts work while a verb waits for the lock.
#[allow(dead_code, reason = "a twin need not fail in every scenario")]
pub(super) fn waiter() {
    check(|qp| qp.control(Reservation::GiveUp), 1);
    check(|qp| qp.control(Reservation::Keep), 1);
}

/// A word that has an owner, a waiter that sleeps with `reservation`, and the signal 1.
fn word_with_sleeping_waiter(reservation: Reservation) -> Word {
    let word = Word::new();
    assert!(word.signal_or_lock(0));
    word.reserve();
    assert!(!word.lock_or_sleep(reservation));
    assert!(!word.is_woken());
    assert!(!word.signal_or_lock(1));
    word
}

fn assert_unlock_wakes_waiter(word: &Word) {
    let unlock = word.unlock(OnSignals::StayLocked);
    assert!(matches!(unlock, Unlock::WakeWaiter));
    assert!(word.is_woken());
}

/// While such a waiter is off its CPU, the owner handles signals and others may take the lock.
#[allow(dead_code, reason = "it does not depend on orderings")]
pub(super) fn waiter_that_gives_up_its_reservation() {
    loom::model(|| {
        let word = word_with_sleeping_waiter(Reservation::GiveUp);
        let unlock = word.unlock(OnSignals::StayLocked);
        assert!(matches!(unlock, Unlock::SignalsPending));
        assert_eq!(word.take_signals(), 1);
        assert_unlock_wakes_waiter(&word);
        assert!(word.signal_or_lock(2));
        word.reserve();
        assert!(!word.lock_or_sleep(Reservation::GiveUp));
        assert_eq!(word.signals(), 2);
    });
}

/// Nobody takes the lock before such a waiter, which inherits all signals.
#[allow(dead_code, reason = "it does not depend on orderings")]
pub(super) fn waiter_that_keeps_its_reservation() {
    loom::model(|| {
        let word = word_with_sleeping_waiter(Reservation::Keep);
        assert_unlock_wakes_waiter(&word);
        assert!(!word.signal_or_lock(2));
        word.reserve();
        assert!(word.lock_or_sleep(Reservation::Keep));
        assert_eq!(word.signals(), 1 | 2);
    });
}

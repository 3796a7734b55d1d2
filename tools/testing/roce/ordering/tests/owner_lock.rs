// SPDX-License-Identifier: GPL-2.0

//! The word that says who owns a QP, in every interleaving and under a weak memory model.
//!
//! A "twin" is the driver's own file with some orderings made relaxed. Each twin must fail, which
//! shows that the model would notice a missing barrier.

#![allow(clippy::duplicate_mod, reason = "each twin is the same file")]

use loom::sync::atomic::{AtomicU32, Ordering};

/// Stands in for `kernel::sync::atomic::Atomic`, whose ordering `Full` is at least `AcqRel`.
struct Atomic<T>(AtomicU32, std::marker::PhantomData<T>);

impl Atomic<u32> {
    fn new(value: u32) -> Self {
        Self(AtomicU32::new(value), std::marker::PhantomData)
    }

    fn cmpxchg(&self, old: u32, new: u32, ordering: Ordering) -> Result<u32, u32> {
        self.compare_exchange(old, new, ordering, Ordering::Relaxed)
    }
}

trait AccessOnce {
    fn read_once(&self) -> u32;
}

impl AccessOnce for Atomic<u32> {
    fn read_once(&self) -> u32 {
        self.load(Ordering::Relaxed)
    }
}

impl std::ops::Deref for Atomic<u32> {
    type Target = AtomicU32;

    fn deref(&self) -> &AtomicU32 {
        &self.0
    }
}

/// A module in which the word has these orderings, and the scenarios on it.
macro_rules! owner_lock {
    ($name:ident, Acquire = $acquire:ident, Release = $release:ident, Full = $full:ident) => {
        #[path = "../../../../../drivers/infiniband/rust/sync/owner_lock"]
        mod $name {
            #[allow(dead_code, reason = "the driver uses the rest")]
            mod word;

            use super::{AccessOnce, Atomic};
            use loom::sync::atomic::AtomicU32;
            use loom::sync::atomic::Ordering::{
                self as Real, $acquire as Acquire, $full as Full, $release as Release, Relaxed,
            };

            include!("scenarios/owner_lock.rs");
        }
    };
}

owner_lock!(real, Acquire = Acquire, Release = Release, Full = AcqRel);
owner_lock!(
    no_acquire,
    Acquire = Relaxed,
    Release = Release,
    Full = AcqRel
);
owner_lock!(
    no_release,
    Acquire = Acquire,
    Release = Relaxed,
    Full = AcqRel
);
owner_lock!(
    no_exchange,
    Acquire = Acquire,
    Release = Release,
    Full = Relaxed
);

#[test]
fn one_owner_at_a_time_and_no_signal_lost() {
    real::signallers();
}

#[test]
fn a_verb_gets_its_turn_and_inherits_signals() {
    real::waiter();
}

#[test]
fn a_sleeping_waiter_holds_nobody_up_unless_it_keeps_its_reservation() {
    real::waiter_that_gives_up_its_reservation();
    real::waiter_that_keeps_its_reservation();
}

#[test]
#[should_panic(expected = "Causality violation")]
fn twin_whose_waiter_does_not_acquire_fails() {
    no_acquire::waiter();
}

#[test]
#[should_panic(expected = "work was left")]
fn twin_whose_owner_does_not_acquire_signals_fails() {
    no_acquire::signallers();
}

#[test]
#[should_panic(expected = "Causality violation")]
fn twin_that_lets_go_without_release_fails() {
    no_release::signallers();
}

#[test]
#[should_panic(expected = "work was left")]
fn twin_that_signals_without_ordering_fails() {
    no_exchange::signallers();
}

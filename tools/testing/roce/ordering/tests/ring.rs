// SPDX-License-Identifier: GPL-2.0

//! The driver's side of a ring against a process that keeps to the user ABI, in every interleaving
//! and under a weak memory model.
//!
//! A "twin" is the driver's own file with one ordering made relaxed. Each twin must fail, which
//! shows that the model would notice a missing barrier.

#![allow(clippy::duplicate_mod, reason = "each twin is the same file")]

#[path = "../../../../../drivers/infiniband/sw/rxe"]
#[allow(dead_code, reason = "the driver uses the rest")]
mod rxe {
    pub(crate) mod abi;
}

use loom::cell::Cell;
use loom::sync::atomic::{AtomicU32, Ordering};
use loom::thread::yield_now;
use rxe::abi::ring::{offset, Geometry};

/// How many entries pass through the ring. It has two slots, so the third reuses that of the first.
const ENTRIES: u8 = 3;

/// A ring of two slots of one byte. loom reports any access to one that races with another.
struct SharedBuffer {
    geometry: Geometry,
    producer: AtomicU32,
    consumer: AtomicU32,
    slots: [Cell<u8>; 2],
}

/// Stands in for `rdma::span::Target`.
enum Target<'a> {
    Shared(&'a Cell<u8>),
    Private(&'a mut [u8]),
}

/// Stands in for `rdma::span::Source`. It holds an entry that has been read.
struct Source<'a>(u8, std::marker::PhantomData<&'a ()>);

impl SharedBuffer {
    fn new() -> Self {
        Self {
            geometry: Geometry::new(1, 1).unwrap(),
            producer: AtomicU32::new(0),
            consumer: AtomicU32::new(0),
            slots: [Cell::new(0), Cell::new(0)],
        }
    }

    fn word<const OFFSET: usize>(&self) -> &AtomicU32 {
        match OFFSET {
            offset::PRODUCER_INDEX => &self.producer,
            _ => &self.consumer,
        }
    }

    fn span(&self, at: usize, len: usize) -> Target<'_> {
        Target::Shared(&self.slots[(at - offset::DATA) / len])
    }

    /// The slot for entry `index`.
    fn slot(&self, index: u32) -> &Cell<u8> {
        &self.slots[self.geometry.wrap(index) as usize]
    }

    /// Posts all work requests, as a process does.
    fn post_all(&self) {
        for index in 0..ENTRIES.into() {
            let consumer = || self.consumer.load(Ordering::Acquire);
            while self.geometry.is_full(index, consumer()) {
                yield_now();
            }
            self.slot(index).set(index as u8 + 1);
            let next = self.geometry.wrap(index + 1);
            self.producer.store(next, Ordering::Release);
        }
    }

    /// Polls all completions, as a process does.
    fn poll_all(&self) {
        for index in 0..ENTRIES.into() {
            let producer = || self.producer.load(Ordering::Acquire);
            while self.geometry.used(producer(), index) == 0 {
                yield_now();
            }
            assert_eq!(self.slot(index).get(), index as u8 + 1);
            let next = self.geometry.wrap(index + 1);
            self.consumer.store(next, Ordering::Release);
        }
    }
}

impl<'a> Target<'a> {
    fn into_source(self) -> Source<'a> {
        Source::from(match self {
            Self::Shared(slot) => slot.get(),
            Self::Private(bytes) => bytes[0],
        })
    }

    fn copy_from(&mut self, source: Source<'_>) {
        match self {
            Self::Shared(slot) => slot.set(source.0),
            Self::Private(bytes) => bytes[0] = source.0,
        }
    }
}

impl<'a> From<&'a mut [u8]> for Target<'a> {
    fn from(bytes: &'a mut [u8]) -> Self {
        Self::Private(bytes)
    }
}

impl From<u8> for Source<'_> {
    fn from(entry: u8) -> Self {
        Self(entry, std::marker::PhantomData)
    }
}

/// A module in which the driver's side has these orderings, and the scenarios on it.
macro_rules! ring {
    ($name:ident, Acquire = $acquire:ident, Release = $release:ident) => {
        #[path = "../../../../../drivers/infiniband/sw/rxe/queues/ring"]
        mod $name {
            #[allow(dead_code, reason = "resizing happens under a lock")]
            mod slots;

            use super::*;
            use std::rc::Rc as Arc;
            use Ordering::{$acquire as Acquire, $release as Release};

            include!("scenarios/ring.rs");
        }
    };
}

ring!(real, Acquire = Acquire, Release = Release);
ring!(no_acquire, Acquire = Relaxed, Release = Release);
ring!(no_release, Acquire = Acquire, Release = Relaxed);

#[test]
fn requests_are_read_whole_and_before_their_slot_is_reused() {
    real::requests();
}

#[test]
fn completions_are_written_whole_and_only_to_free_slots() {
    real::completions();
}

#[test]
#[should_panic(expected = "Causality violation")]
fn twin_that_reads_requests_without_acquire_fails() {
    no_acquire::requests();
}

#[test]
#[should_panic(expected = "Causality violation")]
fn twin_that_frees_slots_without_release_fails() {
    no_release::requests();
}

#[test]
#[should_panic(expected = "Causality violation")]
fn twin_that_reuses_slots_without_acquire_fails() {
    no_acquire::completions();
}

#[test]
#[should_panic(expected = "Causality violation")]
fn twin_that_publishes_completions_without_release_fails() {
    no_release::completions();
}

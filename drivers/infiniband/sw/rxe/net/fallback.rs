// SPDX-License-Identifier: GPL-2.0

//! Finds out whether a path carries trains.
//!
//! Unlike a single packet, those of a train have a UDP checksum and count on the NIC to step
//! their IP ids. A peer or a NIC that fails at this loses every train and no single packet.
//!
//! So the first packet of a train serves as a witness. If it never has to be sent again, trains
//! arrive. If several witnesses in a row do, the path sends single packets for a while.

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use roce::wire::{Operation, Service, BTH_LEN};
use roce::Psn;

/// Fewer than a QP's seven retries.
const STRIKES: u32 = 4;
/// How many packets go singly before the next attempt.
const SINGLES: u32 = 4096;
/// A packet this far beyond the witness shows that the witness is out of any window.
const PROOF: core::ops::Range<u32> = 1 << 16..1 << 23;

const NO_WITNESS: u32 = u32::MAX;
const PROVEN: u32 = u32::MAX - 1;

/// The PSN of a packet that is sent twice only if it is lost, and whose sequence it is in.
///
/// The opcode is no part of it: a READ response that is sent again may become a first packet.
#[derive(Clone, Copy)]
pub(super) struct Identity(u32);

impl Identity {
    /// Of the RC packet that starts with `headers`, unless it is an acknowledgement.
    #[inline]
    pub(super) fn of(headers: &[u8]) -> Option<Self> {
        let &[opcode, .., a, b, c] = headers.first_chunk::<BTH_LEN>()?;
        let reliable = opcode < Service::Uc as u8 && opcode != Operation::Acknowledge as u8;
        let responses = Operation::ReadResponseFirst as u8..=Operation::AtomicAcknowledge as u8;
        let sequence = responses.contains(&opcode).into();
        reliable.then_some(Self(u32::from_be_bytes([sequence, a, b, c])))
    }
}

/// Only RC packets change it, and those of a path are sent by one CPU at a time.
pub(super) struct Fallback {
    witness: AtomicU32,
    /// Up to [`STRIKES`], the witnesses lost. Beyond that, counts down the single packets.
    strikes: AtomicU32,
}

impl Fallback {
    pub(super) fn new() -> Self {
        Self {
            witness: AtomicU32::new(NO_WITNESS),
            strikes: AtomicU32::new(0),
        }
    }

    #[inline]
    pub(super) fn allows_trains(&self) -> bool {
        self.strikes.load(Relaxed) < STRIKES
    }

    /// Notes that a second packet has joined `first`.
    #[inline]
    pub(super) fn train_formed(&self, first: Identity) {
        if self.witness.load(Relaxed) == NO_WITNESS {
            self.witness.store(first.0, Relaxed);
        }
    }

    /// Notes a packet that is about to be sent, and tells whether that made the path fall back.
    #[inline]
    pub(super) fn sending(&self, packet: Identity) -> bool {
        match self.witness.load(Relaxed) {
            PROVEN => {}
            NO_WITNESS if self.allows_trains() => {}
            NO_WITNESS => _ = self.strikes.fetch_sub(1, Relaxed),
            witness if witness == packet.0 => return self.strike(),
            witness if witness >> 24 != packet.0 >> 24 => {}
            witness => {
                let distance = Psn::new(packet.0.wrapping_sub(witness)).get();
                if PROOF.contains(&distance) {
                    self.witness.store(PROVEN, Relaxed);
                }
            }
        }
        false
    }

    #[cold]
    fn strike(&self) -> bool {
        self.witness.store(NO_WITNESS, Relaxed);
        self.strikes.fetch_add(1, Relaxed);
        if self.allows_trains() {
            return false;
        }
        self.strikes.fetch_add(SINGLES, Relaxed);
        true
    }
}

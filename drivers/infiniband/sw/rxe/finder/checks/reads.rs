// SPDX-License-Identifier: GPL-2.0

//! The READs and atomic operations that a later request may overtake.

use super::super::fifo::Fifo;
use rxe_common::marks::Site;

/// How many buffers are remembered.
const BUFFERS: u32 = 256;

/// A range of memory. Under another key, the same address may be other memory.
#[derive(Clone, Copy, Default)]
pub(crate) struct Buffer {
    pub(crate) key: u32,
    pub(crate) address: u64,
    pub(crate) len: u32,
}

impl Buffer {
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        self.key == other.key && (self.starts_in(other) || other.starts_in(self))
    }

    fn starts_in(&self, other: &Self) -> bool {
        self.len > 0 && self.address.wrapping_sub(other.address) < other.len.into()
    }
}

/// A READ or an atomic operation.
#[derive(Clone, Copy, Default)]
pub(crate) struct Read {
    /// Its index in its send queue.
    pub(crate) index: u32,
    /// Its `wr_id`.
    pub(crate) id: u64,
    /// Where the program posted it.
    pub(crate) site: Option<Site>,
}

/// A buffer that a READ or an atomic operation is to fill.
#[derive(Clone, Copy, Default)]
struct Filled {
    read: Read,
    buffer: Buffer,
}

/// The READs and atomic operations of one send queue that are posted and not complete.
pub(crate) struct Reads {
    /// The buffers of those that were posted since the last fence.
    buffers: Fifo<Filled>,
    /// How many have been posted since the last fence.
    unfenced: u32,
    /// How many are left from before it.
    fenced: u32,
}

impl Reads {
    /// Makes room for a send queue of `sges` scatter entries in all, unless memory is short. May sleep.
    pub(crate) fn new(sges: u32) -> Option<Self> {
        Some(Self {
            buffers: Fifo::new(sges.min(BUFFERS))?,
            unfenced: 0,
            fenced: 0,
        })
    }

    /// A request with a fence is posted. It holds back all that follow it too.
    pub(crate) fn fence(&mut self) {
        self.fenced = self.fenced.saturating_add(self.unfenced);
        self.unfenced = 0;
        self.buffers.clear();
    }

    /// Notes a new READ or atomic operation, and returns how many may then be in flight.
    pub(crate) fn post(&mut self, read: Read, fills: impl Iterator<Item = Buffer>) -> u32 {
        for buffer in fills {
            self.buffers.push(Filled { read, buffer });
        }
        self.unfenced = self.unfenced.saturating_add(1);
        self.unfenced
    }

    /// The oldest, which is request `index`, has completed.
    pub(crate) fn complete(&mut self, index: u32) {
        match self.fenced.checked_sub(1) {
            Some(left) => self.fenced = left,
            None => self.unfenced = self.unfenced.saturating_sub(1),
        }
        while self
            .buffers
            .pop_if(|filled| filled.read.index == index)
            .is_some()
        {}
    }

    /// A READ that fills some of `buffer`, and that a new request would not wait for.
    pub(crate) fn filling(&self, buffer: &Buffer) -> Option<Read> {
        let found = self
            .buffers
            .iter()
            .rfind(|filled| filled.buffer.overlaps(buffer));
        found.map(|filled| filled.read)
    }

    /// Whether a new request will wait for a READ, which may rightly change its buffers.
    pub(crate) fn is_awaited(&self) -> bool {
        self.fenced > 0
    }

    pub(crate) fn reset(&mut self) {
        self.fence();
        self.fenced = 0;
    }
}

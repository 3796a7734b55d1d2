// SPDX-License-Identifier: GPL-2.0

//! Placing payloads, atomic operations, and changes to keys.

use super::QpHost;
use crate::abi::send::Data;
use crate::link::Batch;
use rdma::span::{Source, Target};
use roce::invariant::Exact;
use roce::{Access, Atomic, Fault, Flush, Memory, Packet, Range, Reason, Rkey, Sink};

impl QpHost<'_> {
    /// Writes `len` bytes to `sink`. `fill` is called for each contiguous piece of memory, with the
    /// piece's offset within those bytes.
    #[inline]
    fn fill(
        &mut self,
        sink: Sink,
        len: u32,
        fill: impl Fn(usize, Target<'_>) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let queues = &self.resources.queues;
        let memory = &mut self.resources.memory;
        match sink {
            Sink::Receive { offset } => {
                let sges = queues.receive_sges()?.range(offset, len);
                memory.scatter(queues.receives.pd, queues.receive_buffers(), sges, fill)
            }
            Sink::Request { index, offset } => {
                let Data::Sges(sges) = queues.sends.data(index) else {
                    return Err(Fault::new(Reason::Malformed, len));
                };
                let buffers = queues.send_buffers(index);
                memory.scatter(memory.pd(), buffers, sges.range(offset, len), fill)
            }
            Sink::Remote {
                rkey,
                address,
                last,
            } => memory.write(Range { address, rkey, len }, last, fill),
        }
    }

    /// Copies `len` bytes of a batch's payloads to `sink`, after skipping `skip` of them.
    #[inline]
    pub(crate) fn place_part(
        &mut self,
        sink: Sink,
        payload: &Batch<'_>,
        skip: usize,
        len: u32,
    ) -> Result<(), Fault> {
        self.fill(sink, len, |offset, target| {
            payload.copy_to(offset.plus(skip), target)
        })
    }

    fn place_bytes(&mut self, sink: Sink, bytes: &[u8]) -> Result<(), Fault> {
        self.fill(sink, bytes.len() as u32, |at, mut target| {
            target.copy_from(Source::from(bytes).slice(at, usize::MAX));
            Ok(())
        })
    }
}

impl<'a> Memory for QpHost<'a> {
    type Payload = Batch<'a>;

    #[inline]
    fn check(&mut self, range: Range, access: Access) -> Result<(), Fault> {
        self.resources.memory.check_remote(range, access)
    }

    #[inline]
    fn place(&mut self, sink: Sink, payload: &Batch<'a>, len: u32) -> Result<(), Fault> {
        self.place_part(sink, payload, 0, len)
    }

    fn place_grh(&mut self, packet: &Packet<Batch<'a>>) -> Result<(), Fault> {
        self.place_bytes(Sink::Receive { offset: 0 }, &packet.payload.grh())
    }

    fn place_atomic(&mut self, index: u32, original: u64) -> Result<(), Fault> {
        self.place_bytes(Sink::Request { index, offset: 0 }, &original.to_ne_bytes())
    }

    fn atomic(&mut self, word: Range, atomic: Atomic) -> Result<u64, Fault> {
        self.resources.memory.atomic(word, atomic)
    }

    fn atomic_write(&mut self, word: Range, value: [u8; 8]) -> Result<(), Fault> {
        self.resources.memory.atomic_write(word, value)
    }

    fn flush(&mut self, range: Range, flush: Flush) -> Result<(), Fault> {
        self.resources.memory.flush(range, flush)
    }

    fn invalidate(&mut self, rkey: Rkey) -> Result<(), Fault> {
        let outstanding = self.resources.queues.outstanding();
        self.resources
            .memory
            .invalidate_for_peer(rkey.0, outstanding)
    }

    /// Carries out request `index`, which sends no packet: it binds, registers or invalidates a key.
    fn execute(&mut self, index: u32) -> Result<(), Fault> {
        let operand = self.resources.queues.sends.operand(index);
        let outstanding = self.resources.queues.outstanding();
        self.resources.memory.execute(index, operand, outstanding)
    }
}

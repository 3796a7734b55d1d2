// SPDX-License-Identifier: GPL-2.0

//! Work queues and completion queues.

mod cq;
mod receive;
mod ring;
mod send;

pub(crate) use cq::{Cq, CqProducer, Occupancy};
pub(crate) use receive::{ring_sges, ReceiveQueue};
pub(crate) use ring::{Depth, Ring};
pub(crate) use send::{SendQueue, SendSlots, LONGEST_ENTRY};

use crate::abi::{self, completion::Completion, sge::Sges};
use cq::to_kernel;
use kernel::prelude::*;
use kernel::sync::Arc;
use rdma::verbs::{cq::Sender, Buffers, Outstanding};
use roce::{Cause, Fault};
use rxe_common::event;

/// One QP's end of its queues.
pub(crate) struct QpQueues {
    pub(crate) sends: SendQueue,
    pub(crate) send_cq: CqProducer,
    pub(crate) receives: Arc<ReceiveQueue>,
    pub(crate) receive_cq: CqProducer,
    /// A private copy of the receive being filled.
    current_receive: KVec<u8>,
    /// Where in the ring it was.
    current_slot: u32,
    /// A kernel consumer's requests. Those in the rings are copies without their identifiers.
    outstanding: Option<Outstanding>,
}

impl QpQueues {
    pub(crate) fn new(
        (sends, send_cq): (SendQueue, CqProducer),
        (receives, receive_cq): (Arc<ReceiveQueue>, CqProducer),
        outstanding: Option<Outstanding>,
    ) -> Result<Self> {
        let entry_len = abi::receive::entry_len(receives.max_sge);
        Ok(Self {
            sends,
            send_cq,
            receives,
            receive_cq,
            current_receive: KVec::zeroed(entry_len, GFP_KERNEL_ACCOUNT)?,
            current_slot: 0,
            outstanding,
        })
    }

    /// As [`roce::Queues::take_receive`].
    #[inline]
    pub(crate) fn take_receive(&mut self) -> Option<Result<u32, Fault>> {
        let mut take = || self.receives.take(&mut self.current_receive);
        let taken = match &mut self.outstanding {
            Some(outstanding) => outstanding.take_receive(take),
            None => take(),
        }?;
        self.current_slot = taken.slot;
        if let (true, Some(events)) = (taken.has_reached_limit, &self.receives.events) {
            events.limit_reached();
        }
        Some(self.receive_sges().map(Sges::total))
    }

    #[inline]
    pub(crate) fn receive_sges(&self) -> Result<Sges<'_>, Fault> {
        abi::receive::decode(&self.current_receive, self.receives.max_sge)
    }

    /// What a kernel consumer lends with send request `index`, or else with the current receive.
    #[inline]
    pub(crate) fn buffers(&self, index: Option<u32>) -> Option<Buffers<'_>> {
        Some(self.outstanding.as_ref()?.buffers(index))
    }

    /// Ends the oldest send request, and says whether its completion, if wanted, had room.
    #[inline]
    pub(crate) fn complete_send(&mut self, completion: Completion, is_wanted: bool) -> bool {
        let kernel = self.outstanding.as_mut();
        let kernel = kernel.map(|it| || it.complete_send(to_kernel(completion, None)));
        match is_wanted {
            true => self.send_cq.push(completion, None, false, kernel),
            false => kernel.is_none_or(|mut complete| complete()),
        }
    }

    /// Ends the current receive, and says whether its completion had room.
    #[inline]
    pub(crate) fn complete_receive(
        &mut self,
        wc: Completion,
        from: Option<Sender>,
        solicited: bool,
    ) -> bool {
        let kernel = self.outstanding.as_mut();
        let kernel = kernel.map(|it| || it.complete_receive(to_kernel(wc, from)));
        self.receive_cq.push(wc, from, solicited, kernel)
    }

    #[inline]
    pub(crate) fn receive_id(&self) -> u64 {
        abi::receive::id(&self.current_receive)
    }

    /// The current receive, as events name it.
    pub(crate) fn describe_receive(&self) -> event::Request {
        event::Request {
            id: self.receive_id(),
            queue: event::Queue::Receive,
            slot: self.current_slot,
            thread: None,
        }
    }

    /// As [`CqProducer::notify`], for both.
    #[inline]
    pub(crate) fn notify(&mut self, mut fail: impl FnMut(u32)) -> bool {
        self.receive_cq.notify(&mut fail) | self.send_cq.notify(&mut fail)
    }

    /// Why a completion found no room.
    pub(crate) fn overrun_cause(&self) -> Cause {
        if self.send_cq.occupancy().is_overtaken || self.receive_cq.occupancy().is_overtaken {
            Cause::CqOvertaken
        } else {
            Cause::CqOverrun
        }
    }

    /// Makes the next [`Self::notify`] act as if the send CQ had overrun.
    pub(crate) fn overrun_send_cq(&mut self) {
        self.send_cq.overrun();
    }

    /// Forgets all that is posted to this QP alone.
    pub(crate) fn discard(&mut self) {
        self.sends.discard();
        if !self.receives.is_shared() {
            self.receives.discard();
        }
    }
}

// SPDX-License-Identifier: GPL-2.0

//! Work queues and completion queues.

mod cq;
mod receive;
mod ring;
mod send;

pub(crate) use cq::{Cq, CqEntry, CqOverrun, CqProducer, Detail, Occupancy};
pub(crate) use receive::{ring_sges, ReceiveQueue};
pub(crate) use ring::{Depth, Ring};
pub(crate) use send::{with_entry, RetiredSend, SendQueue, SendSlots};

use crate::abi::{self, sge::Sges};
use kernel::prelude::*;
use kernel::sync::Arc;
use rdma::verbs::{Buffers, Outstanding};
use roce::{Cause, Fault};
use rxe_common::event;
use rxe_common::marks::Site;

/// One QP's end of its queues.
pub(crate) struct QpQueues {
    pub(crate) sends: SendQueue,
    pub(crate) send_cq: CqProducer,
    pub(crate) receives: Arc<ReceiveQueue>,
    pub(crate) receive_cq: CqProducer,
    /// A private copy of the receive request that was taken last, which a message is filling.
    current_receive: KVec<u8>,
    /// The place that the current receive had in its ring.
    current_slot: u32,
    /// Where the program posted it.
    current_site: Option<Site>,
    /// A kernel consumer's requests. Its rings hold only copies, which lack the `wr_id`.
    outstanding: Option<Outstanding>,
}

impl QpQueues {
    pub(crate) fn new(
        sends: SendQueue,
        send_cq: CqProducer,
        receives: Arc<ReceiveQueue>,
        receive_cq: CqProducer,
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
            current_site: None,
            outstanding,
        })
    }

    /// Makes the oldest posted receive the current one, and returns the length of its buffers.
    ///
    /// The result is `None` if no receive is posted, and a `Fault` if the receive is malformed.
    #[inline]
    pub(crate) fn take_receive(&mut self) -> Option<Result<u32, Fault>> {
        let mut take = || self.receives.take(&mut self.current_receive);
        let taken = match &mut self.outstanding {
            Some(outstanding) => outstanding.take_receive(take),
            None => take(),
        }?;
        self.current_slot = taken.slot;
        self.current_site = taken.site;
        if taken.has_reached_limit {
            self.receives.report_limit_reached();
        }
        Some(self.receive_sges().map(Sges::total))
    }

    /// The scatter list of the current receive.
    #[inline]
    pub(crate) fn receive_sges(&self) -> Result<Sges<'_>, Fault> {
        abi::receive::decode(&self.current_receive, self.receives.max_sge)
    }

    /// A kernel consumer's requests. A process's QP has none.
    #[inline]
    pub(crate) fn outstanding(&self) -> Option<&Outstanding> {
        self.outstanding.as_ref()
    }

    /// The memory that a kernel consumer lends with send request `index`.
    #[inline]
    pub(crate) fn send_buffers(&self, index: u32) -> Option<Buffers<'_>> {
        Some(self.outstanding()?.send_buffers(index))
    }

    /// The memory that a kernel consumer lends with the current receive.
    #[inline]
    pub(crate) fn receive_buffers(&self) -> Option<Buffers<'_>> {
        Some(self.outstanding()?.receive_buffers())
    }

    /// Tells the consumer, if it is to be told, that its oldest send request has been `retired`.
    #[inline]
    pub(crate) fn complete_send(&mut self, retired: RetiredSend) -> Result<(), CqOverrun> {
        let entry = CqEntry::new(retired.completion);
        let Some(outstanding) = &mut self.outstanding else {
            if retired.is_reported {
                self.send_cq.push_for_process(&entry)?;
            }
            return Ok(());
        };
        let mut complete = || outstanding.complete_send(entry.kernel_status());
        if retired.is_reported {
            self.send_cq.push_for_kernel(&entry, complete)
        } else {
            // This adds no entry, but ends the loan of the request's memory.
            complete()
        }
    }

    /// Ends the current receive with `entry`.
    #[inline]
    pub(crate) fn complete_receive(&mut self, entry: &CqEntry) -> Result<(), CqOverrun> {
        match &mut self.outstanding {
            Some(outstanding) => self.receive_cq.push_for_kernel(entry, || {
                outstanding.complete_receive(entry.kernel_receive())
            }),
            None => self.receive_cq.push_for_process(entry),
        }
    }

    /// The `wr_id` of the current receive.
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
            site: self.current_site,
        }
    }

    /// Calls the handlers of both CQs that are due. Fails if this QP has lost a completion.
    ///
    /// After a CQ's first overrun, this calls `fail_qp` with the number of each of its QPs.
    #[inline]
    pub(crate) fn notify(&mut self, mut fail_qp: impl FnMut(u32)) -> Result<(), CqOverrun> {
        let receives = self.receive_cq.notify(&mut fail_qp);
        let sends = self.send_cq.notify(&mut fail_qp);
        receives.and(sends)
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

    /// Forgets all requests that are posted to this QP. Those of a shared receive queue stay.
    pub(crate) fn discard(&mut self) {
        self.sends.discard();
        if !self.receives.is_shared() {
            self.receives.discard();
        }
    }
}

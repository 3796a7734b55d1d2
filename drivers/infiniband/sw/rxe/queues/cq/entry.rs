// SPDX-License-Identifier: GPL-2.0

//! A completion on its way into a queue, and the forms that it takes there.

use crate::abi::completion::{flag, opcode, Completion, IpVersion, ENTRY_LEN};
use crate::device::PORT;
use rdma::verbs::cq::{self, Sender};
use roce::invariant::OrWarn;
use roce::{Qpn, Status};

/// What a bare entry has in place of a failed request's opcode. Neither is a valid opcode, and each
/// has the wrong value in the bit that tells receives from sends.
const FAILED_SEND_OPCODE: u32 = 0xff;
const FAILED_RECEIVE_OPCODE: u32 = 0x7f;

/// A completion, with what is known of the message if it is for a receive.
#[derive(Clone, Copy)]
pub(crate) struct CqEntry {
    pub(crate) completion: Completion,
    /// Where a received datagram came from.
    pub(crate) sender: Option<Sender>,
    /// The received message had the solicited event bit.
    pub(crate) solicited: bool,
}

impl CqEntry {
    /// The entry for a completion that reports no received message.
    #[inline]
    pub(crate) fn new(completion: Completion) -> Self {
        Self {
            completion,
            sender: None,
            solicited: false,
        }
    }

    /// Whether this notifies a consumer that has asked for solicited completions only.
    #[inline]
    pub(super) fn counts_as_solicited(&self) -> bool {
        self.solicited || self.completion.status != Status::Success
    }

    /// The form for a process's ring.
    #[inline]
    pub(super) fn for_process(&self) -> [u8; ENTRY_LEN] {
        let ip_version = match self.sender {
            Some(sender) if sender.is_ipv4 => Some(IpVersion::V4),
            Some(_) => Some(IpVersion::V6),
            None => None,
        };
        self.completion.encode(ip_version)
    }

    /// As [`Self::for_process`], but without what adapters leave out: all of a failed completion
    /// but its `wr_id`, status and QP, the length of a SEND or a WRITE, and the sender of a message
    /// that is no datagram.
    #[cold]
    pub(super) fn bare(&self) -> [u8; ENTRY_LEN] {
        let mut bare = *self;
        let completion = &self.completion;
        if completion.status != Status::Success {
            let opcode = if completion.opcode & opcode::RECV == 0 {
                FAILED_SEND_OPCODE
            } else {
                FAILED_RECEIVE_OPCODE
            };
            bare.completion =
                Completion::bare(completion.id, completion.qp, opcode, completion.status);
        } else if matches!(completion.opcode, opcode::SEND | opcode::RDMA_WRITE) {
            bare.completion.len = 0;
        } else if self.sender.is_none() {
            bare.completion.source = Qpn::new(0);
            bare.completion.flags &= !flag::GRH;
        }
        bare.for_process()
    }

    /// The form for a kernel consumer's send request, which needs only the status.
    pub(crate) fn kernel_status(&self) -> cq::Status {
        let status = cq::Status::try_from(self.completion.status as u32).or_warn();
        status.unwrap_or(cq::Status::Fatal)
    }

    /// The form for a kernel consumer's receive.
    pub(crate) fn kernel_receive(&self) -> Result<cq::Received, cq::Status> {
        let completion = &self.completion;
        if completion.status != Status::Success {
            return Err(self.kernel_status());
        }
        let message = if completion.opcode == opcode::RECV_RDMA_WITH_IMM {
            cq::Message::WriteWithImmediate(completion.ex)
        } else if completion.flags & flag::WITH_IMM != 0 {
            cq::Message::SendWithImmediate(completion.ex)
        } else if completion.flags & flag::WITH_INVALIDATE != 0 {
            cq::Message::SendWithInvalidate(completion.ex)
        } else {
            cq::Message::Send
        };
        Ok(cq::Received {
            message,
            length: completion.len,
            port: PORT,
            sender: self.sender,
        })
    }
}

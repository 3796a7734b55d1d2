// SPDX-License-Identifier: GPL-2.0

//! The completions of a kernel consumer's requests.
//!
//! A consumer believes what a completion says: it calls a function through the identifier, and
//! reads as many bytes as it is told have come. So a provider says only what it alone can know,
//! and the rest is taken from the request or checked against it.

use super::work_queue::{KeyChange, Request};
use crate::macros::c_enum;
use crate::{invariant, sys};

c_enum! {
    /// How a request ended.
    Status {
        Success = IB_WC_SUCCESS,
        LocalLength = IB_WC_LOC_LEN_ERR,
        LocalQpOperation = IB_WC_LOC_QP_OP_ERR,
        LocalEecOperation = IB_WC_LOC_EEC_OP_ERR,
        LocalProtection = IB_WC_LOC_PROT_ERR,
        Flushed = IB_WC_WR_FLUSH_ERR,
        WindowBind = IB_WC_MW_BIND_ERR,
        BadResponse = IB_WC_BAD_RESP_ERR,
        LocalAccess = IB_WC_LOC_ACCESS_ERR,
        RemoteInvalidRequest = IB_WC_REM_INV_REQ_ERR,
        RemoteAccess = IB_WC_REM_ACCESS_ERR,
        RemoteOperation = IB_WC_REM_OP_ERR,
        RetryExceeded = IB_WC_RETRY_EXC_ERR,
        RnrRetryExceeded = IB_WC_RNR_RETRY_EXC_ERR,
        LocalRddViolation = IB_WC_LOC_RDD_VIOL_ERR,
        RemoteInvalidRdRequest = IB_WC_REM_INV_RD_REQ_ERR,
        RemoteAbort = IB_WC_REM_ABORT_ERR,
        InvalidEecNumber = IB_WC_INV_EECN_ERR,
        InvalidEecState = IB_WC_INV_EEC_STATE_ERR,
        Fatal = IB_WC_FATAL_ERR,
        ResponseTimeout = IB_WC_RESP_TIMEOUT_ERR,
        General = IB_WC_GENERAL_ERR,
    }
}

/// A completion is lost, because its queue is full.
pub struct Overrun;

/// The message that has used up a receive.
#[derive(Clone, Copy)]
pub struct Received {
    /// What kind of message it was.
    pub message: Message,
    /// Its length in bytes. The consumer is never told of more than the receive's buffers hold.
    pub length: u32,
    /// The local port.
    pub port: u32,
    /// Where it came from, if it is a datagram.
    pub sender: Option<Sender>,
}

/// The kinds of message that use up a receive. Immediate data is in network order.
#[derive(Clone, Copy)]
pub enum Message {
    /// A SEND.
    Send,
    /// A SEND with this immediate data.
    SendWithImmediate(u32),
    /// A SEND that has invalidated this key, by [`super::Outstanding::invalidate_for_peer`].
    SendWithInvalidate(u32),
    /// An RDMA WRITE with this immediate data.
    WriteWithImmediate(u32),
}

/// Where a datagram came from.
#[derive(Clone, Copy)]
pub struct Sender {
    /// Its queue pair.
    pub qpn: u32,
    /// Whether the GRH holds an IPv4 header.
    pub is_ipv4: bool,
    /// The VLAN of the GID that it was sent to.
    pub vlan: Option<u16>,
}

/// A completion as the consumer polls it.
#[derive(Clone, Copy)]
pub(super) struct Completion(pub(super) sys::ib_wc);

// SAFETY: The pointers are only handed back to the consumer, who may poll on any thread.
unsafe impl Send for Completion {}

impl Completion {
    /// A completion that says only how `request` ended. `qp` is the address of its `ib_qp`.
    fn new(qp: usize, request: &Request, status: Status) -> Self {
        // SAFETY: All zeroes are a valid `ib_wc`.
        let mut wc: sys::ib_wc = unsafe { core::mem::zeroed() };
        wc.qp = qp as *mut sys::ib_qp;
        wc.__bindgen_anon_1.wr_id = request.id;
        wc.opcode = request.opcode;
        wc.status = status as u32;
        Self(wc)
    }

    /// The completion of a send request of `qp`, unless it has succeeded and was not signaled.
    pub(super) fn of_send(qp: usize, request: &Request, status: Status) -> Option<Self> {
        if status != Status::Success {
            return Some(Self::new(qp, request, status));
        }
        if let KeyChange::Due(_) = request.key_change {
            // The consumer would free pages that the provider can still view.
            invariant::broken();
            return Some(Self::new(qp, request, Status::LocalQpOperation));
        }
        if !request.is_signaled {
            return None;
        }
        let mut completion = Self::new(qp, request, status);
        completion.0.byte_len = request.length;
        Some(completion)
    }

    /// The completion of a receive of `qp`.
    pub(super) fn of_receive(
        qp: usize,
        request: &Request,
        outcome: Result<Received, Status>,
    ) -> Self {
        let received = match outcome.and_then(|received| received.checked(request)) {
            Ok(received) => received,
            Err(status) => return Self::new(qp, request, status),
        };
        let mut completion = Self::new(qp, request, Status::Success);
        completion.0.byte_len = received.length;
        completion.0.port_num = received.port;
        // Every RoCE packet has a GRH, or an IPv4 header that counts as one.
        completion.set_flag(sys::IB_WC_GRH);
        completion.set_message(received.message);
        if let Some(sender) = received.sender {
            completion.set_sender(sender);
        }
        completion
    }

    fn set_flag(&mut self, flag: u32) {
        self.0.wc_flags |= flag as kernel::ffi::c_int;
    }

    fn set_message(&mut self, message: Message) {
        match message {
            Message::Send => {}
            Message::SendWithImmediate(data) => {
                self.set_flag(sys::IB_WC_WITH_IMM);
                self.0.ex.imm_data = data;
            }
            Message::SendWithInvalidate(key) => {
                self.set_flag(sys::IB_WC_WITH_INVALIDATE);
                self.0.ex.invalidate_rkey = key;
            }
            Message::WriteWithImmediate(data) => {
                self.0.opcode = sys::IB_WC_RECV_RDMA_WITH_IMM;
                self.set_flag(sys::IB_WC_WITH_IMM);
                self.0.ex.imm_data = data;
            }
        }
    }

    fn set_sender(&mut self, sender: Sender) {
        self.set_flag(sys::IB_WC_WITH_NETWORK_HDR_TYPE);
        self.0.src_qp = sender.qpn;
        self.0.network_hdr_type = if sender.is_ipv4 {
            sys::RDMA_NETWORK_IPV4 as u8
        } else {
            sys::RDMA_NETWORK_IPV6 as u8
        };
        if let Some(vlan) = sender.vlan {
            self.set_flag(sys::IB_WC_WITH_VLAN);
            self.0.vlan_id = vlan;
        }
    }
}

impl Received {
    /// What the consumer of `request` can safely be told of this message.
    fn checked(mut self, request: &Request) -> Result<Self, Status> {
        if let Message::WriteWithImmediate(_) = self.message {
            // A WRITE goes elsewhere, so it may be longer than the buffers. But consumers that
            // expect none, such as NFS, take any length for that of the data in the buffers.
            self.length = self.length.min(request.length);
        }
        if self.length > request.length {
            invariant::broken();
            return Err(Status::LocalLength);
        }
        if let Message::SendWithInvalidate(key) = self.message {
            if !matches!(request.key_change, KeyChange::InvalidatedByPeer(done) if done == key) {
                // The consumer would free pages that the provider can still view.
                invariant::broken();
                return Err(Status::LocalQpOperation);
            }
        }
        Ok(self)
    }
}

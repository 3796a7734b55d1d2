// SPDX-License-Identifier: GPL-2.0

//! The transport's counters.

/// Declares an enumeration of counters, each with the name that users see.
#[macro_export]
macro_rules! counts {
    ($vis:vis enum $type:ident; $($(#[$doc:meta])* $variant:ident = $name:literal,)*) => {
        /// Something worth counting. `count as usize` is its position in [`Self::ALL`].
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        $vis enum $type {
            $($(#[$doc])* $variant,)*
        }

        impl $type {
            /// Every counter.
            $vis const ALL: &'static [Self] = &[$(Self::$variant,)*];

            /// The name that users see.
            $vis const fn name(self) -> &'static ::core::ffi::CStr {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

counts! {
    pub enum Count;
    /// A request packet arrived that had arrived before.
    DuplicateRequest = c"duplicate_request",
    /// A request packet was missing, and a sequence NAK was sent.
    OutOfSequence = c"out_of_seq_request",
    /// The peer had no receive posted.
    RnrReceived = c"rcvd_rnr_err",
    /// No receive was posted, or a page was slow to come, and an RNR NAK was sent.
    RnrSent = c"send_rnr_err",
    /// The peer reported a missing request packet.
    SequenceNakReceived = c"rcvd_seq_err",
    /// A QP failed because its peer did not answer.
    RetryExceeded = c"retry_exceeded_err",
    /// A QP failed because its peer posted no receive.
    RnrRetryExceeded = c"retry_rnr_exceeded_err",
    /// The requester went back to its oldest unacknowledged packet.
    GoBack = c"completer_retry_err",
    /// A SEND completed.
    Sends = c"rdma_sends",
    /// A receive completed.
    Receives = c"rdma_recvs",
    /// A request packet was sent again, for any reason.
    Resent = c"resent_pkts",
    /// Only the packets that were known to be missing were sent or asked for again.
    SelectiveRetry = c"selective_retry",
    /// The peer was silent for two round trips, and was probed.
    Probe = c"loss_probe",
    /// The peer was silent for the QP's timeout.
    Timeout = c"local_ack_timeout_err",
    /// Packets were sent again because the path changed.
    PathRetry = c"path_change_retry",
    /// A READ or atomic response was missing though something later had arrived.
    MissingResponse = c"implied_nak_seq_err",
    /// A READ or atomic response packet was sent again.
    ResentResponse = c"resent_response_pkts",
    /// A packet came before its turn and was kept.
    EarlyKept = c"early_pkts_kept",
    /// A packet came before its turn and was dropped.
    EarlyDropped = c"early_pkts_dropped",
    /// A response was dropped because it answered nothing outstanding.
    StaleResponse = c"stale_response",
    /// A repeated READ or atomic request was dropped because it could no longer be answered.
    StaleRequest = c"stale_request",
    /// A packet was dropped because its QP was not ready to receive.
    WrongState = c"qp_state_drop",
    /// A packet was dropped because it was for another type of QP.
    WrongService = c"qp_type_drop",
    /// A packet was dropped for its P_Key.
    BadPkey = c"bad_pkey_drop",
    /// A UD packet was dropped for its Q_Key.
    BadQkey = c"bad_qkey_drop",
    /// A UC or UD message was dropped because no receive was posted.
    NoReceive = c"out_of_buffer",
    /// A UC or UD message was dropped because the receive was too short.
    ReceiveTooShort = c"recv_too_short_drop",
    /// A UC packet was dropped because an earlier one of its message had been lost or dropped.
    BrokenMessage = c"broken_message_drop",
    /// A UD send was dropped because it was longer than the MTU.
    DatagramTooLong = c"send_too_long_drop",
    /// A request was refused as invalid.
    InvalidRequest = c"invalid_request_err",
    /// A request was refused for its key, range or rights.
    AccessViolation = c"remote_access_err",
    /// A packet arrived marked "congestion experienced".
    EcnMarked = c"np_ecn_marked_roce_packets",
    /// A congestion notification was sent.
    CnpSent = c"np_cnp_sent",
    /// A congestion notification was received.
    CnpReceived = c"rp_cnp_handled",
}

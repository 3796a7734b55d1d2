// SPDX-License-Identifier: GPL-2.0

//! The transport's counters.

macro_rules! counts {
    ($($(#[$doc:meta])* $variant:ident = $name:literal,)*) => {
        /// Something worth counting. `count as usize` is its position in [`Count::ALL`].
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Count {
            $($(#[$doc])* $variant,)*
        }

        impl Count {
            /// Every counter.
            pub const ALL: &'static [Self] = &[$(Self::$variant,)*];

            /// The name that users see.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// The name with a NUL after it.
            pub const fn name_with_nul(self) -> &'static str {
                match self {
                    $(Self::$variant => concat!($name, "\0"),)*
                }
            }
        }
    };
}

counts! {
    /// A request packet arrived that had arrived before.
    DuplicateRequest = "duplicate_request",
    /// A request packet was missing, and a sequence NAK was sent.
    OutOfSequence = "out_of_seq_request",
    /// The peer had no receive posted.
    RnrReceived = "rcvd_rnr_err",
    /// No receive was posted, and an RNR NAK was sent.
    RnrSent = "send_rnr_err",
    /// The peer reported a missing request packet.
    SequenceNakReceived = "rcvd_seq_err",
    /// A QP failed because its peer did not answer.
    RetryExceeded = "retry_exceeded_err",
    /// A QP failed because its peer posted no receive.
    RnrRetryExceeded = "retry_rnr_exceeded_err",
    /// The requester went back to its oldest unacknowledged packet.
    GoBack = "completer_retry_err",
    /// A SEND completed.
    Sends = "rdma_sends",
    /// A receive completed.
    Receives = "rdma_recvs",
    /// A request packet was sent again, for any reason.
    Resent = "resent_pkts",
    /// Only the packets that were known to be missing were sent or asked for again.
    SelectiveRetry = "selective_retry",
    /// The peer was silent for two round trips, and was probed.
    Probe = "loss_probe",
    /// The peer was silent for the QP's timeout.
    Timeout = "local_ack_timeout_err",
    /// Packets were sent again because the path changed.
    PathRetry = "path_change_retry",
    /// A READ or atomic response was missing though something later had arrived.
    MissingResponse = "implied_nak_seq_err",
    /// A READ or atomic response packet was sent again.
    ResentResponse = "resent_response_pkts",
    /// A packet came before its turn and was kept.
    EarlyKept = "early_pkts_kept",
    /// A packet came before its turn and was dropped.
    EarlyDropped = "early_pkts_dropped",
    /// A response was dropped because it answered nothing outstanding.
    StaleResponse = "stale_response",
    /// A repeated READ or atomic request was dropped because it could no longer be answered.
    StaleRequest = "stale_request",
    /// A packet was dropped because its QP was not ready to receive.
    WrongState = "qp_state_drop",
    /// A packet was dropped because it was for another type of QP.
    WrongService = "qp_type_drop",
    /// A packet was dropped for its P_Key.
    BadPkey = "bad_pkey_drop",
    /// A UD packet was dropped for its Q_Key.
    BadQkey = "bad_qkey_drop",
    /// A UC or UD message was dropped because no receive was posted.
    NoReceive = "out_of_buffer",
    /// A UC or UD message was dropped because the receive was too short.
    ReceiveTooShort = "recv_too_short_drop",
    /// A UC packet was dropped because an earlier one of its message had been lost or dropped.
    BrokenMessage = "broken_message_drop",
    /// A UD send was dropped because it was longer than the MTU.
    DatagramTooLong = "send_too_long_drop",
    /// A request was refused as invalid.
    InvalidRequest = "invalid_request_err",
    /// A request was refused for its key, range or rights.
    AccessViolation = "remote_access_err",
    /// A packet arrived marked "congestion experienced".
    EcnMarked = "np_ecn_marked_roce_packets",
    /// A congestion notification was sent.
    CnpSent = "np_cnp_sent",
    /// A congestion notification was received.
    CnpReceived = "rp_cnp_handled",
}

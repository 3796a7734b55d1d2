// SPDX-License-Identifier: GPL-2.0

//! The causes of failures, as events carry them.

use crate::net::PathError;
use core::fmt::Arguments;
use kernel::prelude::fmt;
use rdma::text::Text;
use roce::wire::Nak;
use roce::{Cause, Reason, Violation};
use rxe_common::event::{self, Explanation};

/// Holds the words of an [`Explanation`].
pub(crate) struct Explained {
    code: Text<48>,
    text: Text<352>,
}

impl Explained {
    pub(crate) fn new(code: &str, text: Arguments<'_>) -> Self {
        Self {
            code: Text::new(format_args!("{code}")),
            text: Text::new(text),
        }
    }

    /// Why a QP has failed. What the network knows for sure goes before the transport's guesses.
    pub(crate) fn failure(cause: &Cause, path_error: Option<PathError>) -> Self {
        let code = match path_error.map(path_code).or(detail_code(cause)) {
            Some(detail) => Text::new(format_args!("{}/{detail}", cause_code(cause))),
            None => Text::new(format_args!("{}", cause_code(cause))),
        };
        let text = match path_error {
            Some(error) => Text::new(fmt!("{error}; {}", format_args!("{cause}"))),
            None => Text::new(format_args!("{cause}")),
        };
        Self { code, text }
    }

    pub(crate) fn explanation(&self) -> Explanation<'_> {
        Explanation {
            code: event::Text(self.code.as_bytes()),
            text: event::Text(self.text.as_bytes()),
        }
    }
}

fn cause_code(cause: &Cause) -> &'static str {
    match cause {
        Cause::Send(_) => "send",
        Cause::Bind(_) => "bind",
        Cause::Receive(_) => "receive",
        Cause::RetryExceeded { .. } => "retry-exceeded",
        Cause::RnrRetryExceeded { .. } => "rnr-retry-exceeded",
        Cause::Refused { .. } => "refused-by-peer",
        Cause::BadResponse { .. } => "bad-response",
        Cause::Request { .. } => "bad-request",
        Cause::CqOverrun => "cq-overrun",
        Cause::CqOvertaken => "cq-overtaken",
        Cause::SourceAddressGone => "source-address-gone",
        Cause::PathMtu { .. } => "path-mtu",
        Cause::Other(_) => "other",
    }
}

/// What tells apart the causes that have one [`cause_code`].
fn detail_code(cause: &Cause) -> Option<&'static str> {
    let code = match *cause {
        Cause::Send(fault) | Cause::Bind(fault) | Cause::Receive(fault) => {
            reason_code(fault.reason)
        }
        Cause::RetryExceeded { ever_answered, .. } if !ever_answered => "never-answered",
        Cause::Refused { nak, .. } => match nak {
            Nak::RemoteAccess => "access",
            Nak::InvalidRequest => "invalid-request",
            Nak::Sequence | Nak::RemoteOperation => "operation",
        },
        Cause::Request { violation, .. } => violation_code(violation),
        _ => return None,
    };
    Some(code)
}

fn reason_code(reason: Reason) -> &'static str {
    match reason {
        Reason::WouldBlock => "not-paged-in",
        Reason::UnknownKey => "unknown-key",
        Reason::InvalidKey => "invalid-key",
        Reason::ForeignKey => "foreign-key",
        Reason::Forbidden => "forbidden",
        Reason::OutOfRange => "out-of-range",
        Reason::Unmapped => "unmapped",
        Reason::KeyState => "key-state",
        Reason::Opcode => "opcode",
        Reason::Malformed => "malformed",
        Reason::Length => "length",
        Reason::AddressHandle => "address-handle",
        Reason::PathMtu => "path-mtu",
        Reason::Imposed(_) => "injected",
    }
}

fn violation_code(violation: Violation) -> &'static str {
    match violation {
        Violation::Unreadable(_) => "unreadable",
        Violation::Sequence => "sequence",
        Violation::PacketLength { .. } => "packet-length",
        Violation::MessageLength(_) => "message-length",
        Violation::ReceiveTooShort { .. } => "receive-too-short",
        Violation::Disabled(_) => "qp-access-flags",
        Violation::NoResources => "no-resources",
        Violation::Misaligned(_) => "misaligned",
        Violation::Access(_, fault) | Violation::Invalidate(fault) => reason_code(fault.reason),
    }
}

fn path_code(error: PathError) -> &'static str {
    match error {
        PathError::NetdevGone => "netdev-gone",
        PathError::MixedFamilies => "mixed-families",
        PathError::LinkDown { .. } => "link-down",
        PathError::SourceGone { .. } => "source-gone",
        PathError::NoRoute { .. } => "no-route",
        PathError::NextHopSilent { .. } => "next-hop-silent",
        PathError::Filtered => "filtered",
        PathError::TooBig { .. } => "too-big",
    }
}

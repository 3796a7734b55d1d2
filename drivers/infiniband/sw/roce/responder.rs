// SPDX-License-Identifier: GPL-2.0

//! The half of a QP that carries out the peer's requests.

mod acks;
mod answers;
mod execute;
mod naks;
mod reliable;
mod responses;
mod unreliable;

use crate::context::Context;
use crate::reorder::KeptRequests;
use crate::{Cause, Event, Fault, Host, Nanos, Psn, Range, Status, Violation};

/// The message that is partly received, and how many of its bytes have been placed.
#[derive(Clone, Copy, Debug, Default)]
enum Message {
    #[default]
    None,
    Send {
        placed: u32,
    },
    Write {
        target: Range,
        placed: u32,
    },
}

/// Why a request whose turn it is was not carried out. Trying it again is harmless.
#[derive(Clone, Copy, Debug)]
enum NotExecuted {
    /// Its memory has to be paged in.
    Blocked,
    /// Earlier requests have to be answered first.
    Deferred,
    /// No receive is posted.
    NoReceive,
    /// The peer is to blame.
    Violation(Violation),
    /// The posted receive is to blame.
    BadReceive(Fault),
}

impl NotExecuted {
    /// The refusal for a fault in the buffers of the current receive.
    fn from_receive_fault(fault: Fault) -> Self {
        if fault.would_block() {
            Self::Blocked
        } else {
            Self::BadReceive(fault)
        }
    }

    /// The refusal for a fault in a `range` that the peer has named.
    #[inline]
    fn from_access_fault(range: Range, fault: Fault) -> Self {
        if fault.would_block() {
            Self::Blocked
        } else {
            Violation::Access(range, fault).into()
        }
    }
}

impl From<Violation> for NotExecuted {
    #[inline]
    fn from(violation: Violation) -> Self {
        Self::Violation(violation)
    }
}

/// A place in the peer's requests, as a NAK names it.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub(crate) psn: Psn,
    /// How many messages end before `psn`. An adapter may complete that many requests when the NAK
    /// comes, so a READ that is not yet answered must not be among them (C9-148).
    msn: u32,
}

/// The last time that the expected PSN was seen to have moved, and where to.
#[derive(Debug, Default)]
struct LastProgress {
    expected: Psn,
    seen_at: Nanos,
}

#[derive(Debug, Default)]
pub(crate) struct Responder {
    /// The PSN of the next request packet to execute.
    pub(crate) expected: Psn,
    /// The message sequence number: how many messages have been completed.
    msn: u32,
    message: Message,
    /// The length of the current receive, if one has been taken, or what is wrong with it.
    pub(crate) receive: Option<Result<u32, Fault>>,
    /// The requests that have arrived and wait for their turn.
    pub(crate) kept: KeptRequests,
    naks: naks::Naks,
    acks: acks::Acks,
    responses: responses::Responses,
    last_progress: LastProgress,
}

impl Responder {
    /// The QP is entering RTR, and the peer's first packet will have `psn`.
    pub(crate) fn start(&mut self, psn: Psn) {
        self.expected = psn;
        self.last_progress.expected = psn;
        self.acks.start(psn);
    }

    /// The place of the next request packet to execute.
    fn expected_place(&self) -> Place {
        Place {
            psn: self.expected,
            msn: self.msn,
        }
    }

    /// Tells the application why the responder has failed.
    ///
    /// The current receive completes in error. If there is none, an event is raised (C9-222.1).
    pub(crate) fn report_failure<H: Host>(&mut self, host: &mut H, cause: &Cause) {
        if self.receive.take().is_some() {
            host.fail_receive(receive_status(cause));
        } else {
            host.event(failure_event(cause));
        }
    }

    /// Flushes the current receive, and as many posted ones as the budget allows.
    pub(crate) fn flush<H: Host>(&mut self, cx: &mut Context<'_, H>) {
        if self.receive.take().is_some() {
            cx.host.fail_receive(Status::Flushed);
        }
        // The receives of an SRQ are left for its other QPs.
        if cx.setup.shared_receives {
            return;
        }
        while cx.try_spend(1) && cx.host.take_receive().is_some() {
            cx.host.fail_receive(Status::Flushed);
        }
    }
}

/// The status of the receive that was current when the responder failed for `cause`.
fn receive_status(cause: &Cause) -> Status {
    match *cause {
        Cause::Request { violation, .. } => match violation {
            Violation::ReceiveTooShort { .. } => Status::LocalLength,
            Violation::Access(..) => Status::LocalAccess,
            _ => Status::RemoteInvalidRequest,
        },
        Cause::Receive(fault) => fault.status(),
        _ => Status::Fatal,
    }
}

/// The event that reports a responder's failure for `cause`, if no receive can.
fn failure_event(cause: &Cause) -> Event {
    match *cause {
        Cause::Request { violation, .. } => match violation {
            Violation::Access(..) => Event::AccessError,
            _ => Event::RequestError,
        },
        _ => Event::Fatal,
    }
}

// SPDX-License-Identifier: GPL-2.0

//! Failing a QP's work requests.

use super::super::host::FinderHost;
use super::matching::Occasion;
use super::qp::{Held, Injection, Refused};
use roce::invariant::OrWarn;
use roce::{
    Atomic, Fault, Local, Observer, QpType, Reason, Request, Rkey, State, Status, WrOpcode,
};
use rxe_common::injection::{self, Opcode};

/// No process has memory here, whatever the key.
const BAD_ADDRESS: u64 = 1 << 63;

impl Injection {
    /// A receive of `len` bytes has been taken, and may turn out to be bad.
    pub(crate) fn take_receive(&self, len: u32) -> Result<u32, Fault> {
        if !self.can_receive() {
            return Ok(len);
        }
        match self.offer(Occasion::Receive).status {
            Some(status) => Err(impose(to_transport(status))),
            None => Ok(len),
        }
    }

    pub(crate) fn complete_receive(&self, len: u32) {
        self.offer(Occasion::Received { len });
    }

    /// The status for request `index`, which has ended with `status`.
    ///
    /// The peer's verdict on a request that provoked it may not be the one that was asked for.
    pub(crate) fn status_of(&mut self, index: u32, status: Status) -> Status {
        let refused = self.refused.take_if(|refused| refused.index == index);
        match (refused, status) {
            (Some(refused), Status::RemoteAccess | Status::RemoteInvalidRequest) => refused.status,
            _ => status,
        }
    }
}

fn to_transport(status: injection::Status) -> Status {
    Status::from_number(status as u32)
        .or_warn()
        .unwrap_or(Status::General)
}

fn impose(status: Status) -> Fault {
    Fault::new(Reason::Imposed(status), 0)
}

fn opcode_of(request: &Request) -> Opcode {
    match request.opcode {
        WrOpcode::Send(_) | WrOpcode::Datagram { .. } => Opcode::Send,
        WrOpcode::Write(_) => Opcode::Write,
        WrOpcode::Read => Opcode::Read,
        WrOpcode::Atomic(Atomic::CompareSwap { .. }) => Opcode::CompareSwap,
        WrOpcode::Atomic(Atomic::FetchAdd(_)) => Opcode::FetchAdd,
        WrOpcode::AtomicWrite(_) => Opcode::AtomicWrite,
        WrOpcode::Flush(_) => Opcode::Flush,
        WrOpcode::Local(Local::Invalidate) => Opcode::LocalInv,
        WrOpcode::Local(Local::Bind) => Opcode::BindMw,
        WrOpcode::Local(Local::Register) => Opcode::RegMr,
    }
}

/// A request to send in place of `request`, that a responder refuses with `status`.
fn provoke(request: Request, status: Status) -> Option<Request> {
    let mut bad = Request {
        address: BAD_ADDRESS,
        rkey: Rkey(0),
        ..request
    };
    match (status, request.opcode) {
        (Status::RemoteInvalidRequest, _) => {
            // An atomic operation is invalid unless it is aligned.
            bad.opcode = WrOpcode::Atomic(Atomic::FetchAdd(0));
            bad.len = 8;
            bad.address |= 1;
        }
        (Status::RemoteAccess, WrOpcode::Atomic(_) | WrOpcode::AtomicWrite(_)) => {}
        // A SEND names no memory, and an empty request needs no key.
        (Status::RemoteAccess, WrOpcode::Send(_) | WrOpcode::Write(_)) if request.len > 0 => {
            bad.opcode = WrOpcode::Write(None);
        }
        (Status::RemoteAccess, _) => {
            bad.opcode = WrOpcode::Read;
            bad.len = request.len.max(1);
        }
        _ => return None,
    }
    Some(bad)
}

impl FinderHost<'_, '_> {
    /// As [`roce::Queues::fetch`], for a request that is there.
    pub(crate) fn fetch_injecting(&mut self, index: u32) -> Option<Result<Request, Fault>> {
        let injection = self.finder.injection.as_mut()?;
        let is_sending = matches!(injection.state, State::Rts | State::Sqd);
        let is_flushed = !is_sending || injection.refused.is_some();
        let awaits_events = injection
            .held
            .is_some_and(|held| !held.effect.events.is_empty());
        if awaits_events {
            return is_flushed.then(|| self.take_request(index));
        }
        let held = injection.held.take();
        let mut request = match self.take_request(index) {
            Ok(request) if !is_flushed => request,
            other => return Some(other),
        };

        let injection = self.finder.injection.as_mut()?;
        let effect = match held {
            // It was counted when it was first asked for.
            Some(held) if held.index == index => held.effect,
            _ => injection.offer(Occasion::Send {
                opcode: opcode_of(&request),
                len: request.len,
            }),
        };
        if !effect.events.is_empty() {
            injection.held = Some(Held { index, effect });
            return None;
        }
        // Whether a message shares a later one's ACK depends on timing, and the later may fail.
        request.ack_optional = false;
        match effect.status {
            Some(status) => Some(self.make_fail(index, request, to_transport(status))),
            None => Some(Ok(request)),
        }
    }

    /// Sees that request `index` ends with `status`. If the peer would be the cause, it is.
    fn make_fail(
        &mut self,
        index: u32,
        request: Request,
        status: Status,
    ) -> Result<Request, Fault> {
        match status {
            Status::RetryExceeded => self.count(roce::Count::RetryExceeded),
            Status::RnrRetryExceeded => self.count(roce::Count::RnrRetryExceeded),
            _ => {}
        }
        match (provoke(request, status), &mut self.finder.injection) {
            (Some(bad), Some(injection)) if self.base.link.qp_type == QpType::Rc => {
                injection.refused = Some(Refused { index, status });
                Ok(bad)
            }
            _ => Err(impose(status)),
        }
    }
}

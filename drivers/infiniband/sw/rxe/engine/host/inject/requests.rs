// SPDX-License-Identifier: GPL-2.0

//! Failing a QP's work requests.

use super::{Injection, QpHost};
use crate::faults::Occasion;
use roce::invariant::OrWarn;
use roce::{
    Atomic, Fault, Local, Observer, QpType, Reason, Request, Rkey, State, Status, WrOpcode,
};
use rxe_common::injection::{self, Opcode};

/// No process has memory here, whatever the key.
const BAD_ADDRESS: u64 = 1 << 63;

impl Injection {
    /// A receive of `len` bytes has been taken, and may turn out to be bad.
    #[cold]
    pub(in crate::engine::host) fn take_receive(&self, len: u32) -> Result<u32, Fault> {
        let effect = self.can_receive().then(|| self.offer(Occasion::Receive));
        (effect.and_then(|effect| effect.status)).map_or(Ok(len), |it| Err(impose(status_of(it))))
    }

    #[cold]
    pub(in crate::engine::host) fn complete_receive(&self, len: u32) {
        self.offer(Occasion::Received(len));
    }

    /// The status of request `index`. The peer's verdict may not have been the one asked for.
    #[cold]
    pub(in crate::engine::host) fn complete_send(&mut self, index: u32, status: Status) -> Status {
        match (self.refused.take_if(|it| it.0 == index), status) {
            (Some((_, wanted)), Status::RemoteAccess | Status::RemoteInvalidRequest) => wanted,
            _ => status,
        }
    }
}

fn status_of(status: injection::Status) -> Status {
    (Status::from_number(status as u32).or_warn()).unwrap_or(Status::General)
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
    let (opcode, len, address) = match (status, request.opcode) {
        (Status::RemoteInvalidRequest, _) => {
            let misaligned = BAD_ADDRESS | 1;
            (WrOpcode::Atomic(Atomic::FetchAdd(0)), 8, misaligned)
        }
        (Status::RemoteAccess, opcode @ (WrOpcode::Atomic(_) | WrOpcode::AtomicWrite(_))) => {
            (opcode, request.len, BAD_ADDRESS)
        }
        // A SEND names no memory, and an empty request needs no key.
        (Status::RemoteAccess, WrOpcode::Send(_) | WrOpcode::Write(_)) if request.len > 0 => {
            (WrOpcode::Write(None), request.len, BAD_ADDRESS)
        }
        (Status::RemoteAccess, _) => (WrOpcode::Read, request.len.max(1), BAD_ADDRESS),
        _ => return None,
    };
    Some(Request {
        opcode,
        len,
        address,
        rkey: Rkey(0),
        ..request
    })
}

impl QpHost<'_> {
    /// As [`roce::Queues::fetch`], for a request that is there.
    #[cold]
    pub(in crate::engine::host) fn fetch_injecting(
        &mut self,
        index: u32,
    ) -> Option<Result<Request, Fault>> {
        let it = self.resources.injection.as_mut()?;
        let is_flushed = !matches!(it.state, State::Rts | State::Sqd) || it.refused.is_some();
        let held = it.held.take();
        if held.is_some_and(|(_, effect)| !effect.events.is_empty()) {
            it.held = held;
            return is_flushed.then(|| self.take_request(index));
        }
        let mut request = match self.take_request(index) {
            Ok(request) if !is_flushed => request,
            other => return Some(other),
        };
        let it = self.resources.injection.as_mut()?;
        let effect = match held {
            Some((counted, effect)) if counted == index => effect,
            _ => it.offer(Occasion::Send(opcode_of(&request), request.len)),
        };
        if !effect.events.is_empty() {
            it.held = Some((index, effect));
            return None;
        }
        // Whether a message shares a later one's ACK depends on timing, and the later may fail.
        request.ack_optional = false;
        let Some(status) = effect.status.map(status_of) else {
            return Some(Ok(request));
        };
        let provoking = provoke(request, status).filter(|_| self.link.qp_type == QpType::Rc);
        it.refused = provoking.map(|_| (index, status));
        match status {
            Status::RetryExceeded => self.count(roce::Count::RetryExceeded),
            Status::RnrRetryExceeded => self.count(roce::Count::RnrRetryExceeded),
            _ => {}
        }
        Some(provoking.ok_or(impose(status)))
    }
}

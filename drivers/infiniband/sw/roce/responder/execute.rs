// SPDX-License-Identifier: GPL-2.0

//! Checking and carrying out one request packet whose turn it is.

use super::{Message, NotExecuted, Responder};
use crate::context::{place_prefix, Context};
use crate::invariant::Exact;
use crate::resource::Response;
use crate::wire::{Extension, Headers, Operation};
use crate::{Access, Count, Host, ImmOrInv, Packet, Qpn, Range, Received, Rkey, Sink};
use crate::{Violation, MAX_MESSAGE};

/// Checks that the QP's own access flags allow `access`.
#[inline]
fn check_qp_access<H: Host>(cx: &Context<'_, H>, access: Access) -> Result<(), Violation> {
    if !cx.setup.attributes.access.allows(access) {
        return Err(Violation::Disabled(access));
    }
    Ok(())
}

/// Checks a range that the peer means to read or write. An empty one needs no key (C9-88).
#[inline]
fn check_range<H: Host>(
    cx: &mut Context<'_, H>,
    range: Range,
    access: Access,
) -> Result<(), NotExecuted> {
    if range.len == 0 {
        return Ok(());
    }
    if range.len > MAX_MESSAGE {
        return Err(Violation::MessageLength(range.len).into());
    }
    let checked = cx.host.check(range, access);
    checked.map_err(|fault| NotExecuted::from_access_fault(range, fault))
}

/// Checks that the target of an atomic operation or an ATOMIC WRITE is one aligned 64-bit word.
#[inline]
fn check_word(word: Range) -> Result<(), Violation> {
    if word.len != 8 {
        Err(Violation::MessageLength(word.len))
    } else if word.address % 8 != 0 {
        Err(Violation::Misaligned(word.address))
    } else {
        Ok(())
    }
}

/// Checks the length of a SEND or WRITE packet's payload.
///
/// Only the last packet of a message may be shorter than the MTU, and only an ONLY packet empty.
#[inline]
fn check_payload_len(operation: Operation, len: u32, mtu: u32) -> Result<(), Violation> {
    if len == mtu {
        return Ok(());
    }
    let may_be_short = operation.ends() && (len > 0 || operation.starts());
    if len > mtu || !may_be_short {
        return Err(Violation::PacketLength { len, mtu });
    }
    Ok(())
}

/// Copies `len` bytes of `payload` to the current receive, at `offset`.
#[inline]
pub(super) fn place_in_receive<H: Host>(
    cx: &mut Context<'_, H>,
    offset: u32,
    payload: &H::Payload,
    len: u32,
) -> Result<(), NotExecuted> {
    if len == 0 {
        return Ok(());
    }
    let placed = cx.host.place(Sink::Receive { offset }, payload, len);
    placed.map_err(NotExecuted::from_receive_fault)
}

/// Where the payload of a SEND or WRITE packet belongs.
#[derive(Clone, Copy)]
struct Destination {
    /// The whole target of a WRITE. A SEND has none, and goes to the current receive.
    target: Option<Range>,
    /// How many bytes of the message come before this packet.
    offset: u32,
}

impl Responder {
    /// Carries out up to `count` packets of a SEND or a WRITE, and returns how many.
    #[inline(always)]
    pub(super) fn execute_segments<H: Host>(
        &mut self,
        cx: &mut Context<'_, H>,
        packet: &Packet<H::Payload>,
        count: u32,
    ) -> Result<u32, NotExecuted> {
        check_payload_len(packet.headers.operation, packet.len, cx.setup.mtu().bytes())?;
        let Destination { target, offset } = self.destination(cx, &packet.headers)?;
        place_prefix(count, |count| {
            let len = packet.len.times(count);
            match target {
                Some(target) => self.execute_write(cx, packet, target, offset, len),
                None => self.execute_send(cx, packet, offset, len),
            }
        })
    }

    /// Where a packet's payload belongs, if it continues the present message or may begin one.
    #[inline(always)]
    fn destination<H: Host>(
        &self,
        cx: &mut Context<'_, H>,
        headers: &Headers,
    ) -> Result<Destination, NotExecuted> {
        let operation = headers.operation;
        if !operation.starts() {
            return match self.message {
                Message::Write { target, placed } if operation.is_write() => Ok(Destination {
                    target: Some(target),
                    offset: placed,
                }),
                Message::Send { placed } if operation.is_send() => Ok(Destination {
                    target: None,
                    offset: placed,
                }),
                _ => Err(Violation::Sequence.into()),
            };
        }
        if !matches!(self.message, Message::None) {
            return Err(Violation::Sequence.into());
        }
        // An earlier READ must not see what this message writes.
        if self.responses.may_read_memory() {
            return Err(NotExecuted::Deferred);
        }
        let target = match headers.extension {
            Extension::Rdma(target) => {
                check_qp_access(cx, Access::WRITE)?;
                // Placing checks each piece, but nothing may be written unless all of it can be.
                if !operation.ends() {
                    check_range(cx, target, Access::WRITE)?;
                }
                Some(target)
            }
            _ if operation.is_send() => None,
            _ => return Err(Violation::Sequence.into()),
        };
        Ok(Destination { target, offset: 0 })
    }

    /// Places `len` bytes of a WRITE at `offset` in its `target`, and ends it if they are the last.
    fn execute_write<H: Host>(
        &mut self,
        cx: &mut Context<'_, H>,
        packet: &Packet<H::Payload>,
        target: Range,
        offset: u32,
        len: u32,
    ) -> Result<(), NotExecuted> {
        let operation = packet.headers.operation;
        let is_last = operation.ends();
        let end = offset.plus(len);
        let fills_target = end == target.len;
        if end > target.len || is_last != fills_target {
            return Err(Violation::MessageLength(target.len).into());
        }
        if operation.has_immediate() {
            self.current_receive(cx)?;
        }
        if len > 0 {
            let sink = Sink::Remote {
                rkey: target.rkey,
                address: target.part(offset, len).address,
                last: is_last,
            };
            let placed = cx.host.place(sink, &packet.payload, len);
            placed.map_err(|fault| NotExecuted::from_access_fault(target, fault))?;
        }
        if !is_last {
            self.message = Message::Write {
                target,
                placed: end,
            };
            return Ok(());
        }
        if operation.has_immediate() {
            self.complete_receive(cx, packet, target.len, cx.setup.attributes.peer);
        }
        self.end_message();
        Ok(())
    }

    /// Places `len` bytes of a SEND at `offset` in its receive, and ends it if they are the last.
    fn execute_send<H: Host>(
        &mut self,
        cx: &mut Context<'_, H>,
        packet: &Packet<H::Payload>,
        offset: u32,
        len: u32,
    ) -> Result<(), NotExecuted> {
        let operation = packet.headers.operation;
        let end = self.check_room(cx, offset, len)?;
        place_in_receive(cx, offset, &packet.payload, len)?;
        if !operation.ends() {
            self.message = Message::Send { placed: end };
            return Ok(());
        }
        if operation.invalidates() {
            match cx.host.invalidate(Rkey(packet.headers.immediate)) {
                Ok(()) => {}
                Err(fault) if fault.would_block() => return Err(NotExecuted::Blocked),
                Err(fault) => return Err(Violation::Invalidate(fault).into()),
            }
        }
        self.complete_receive(cx, packet, end, cx.setup.attributes.peer);
        self.end_message();
        Ok(())
    }

    /// The length of the current receive. If there is none, the next posted one becomes current.
    #[inline]
    fn current_receive<H: Host>(&mut self, cx: &mut Context<'_, H>) -> Result<u32, NotExecuted> {
        if self.receive.is_none() {
            self.receive = match cx.host.take_receive() {
                Some(Err(fault)) if fault.would_block() => return Err(NotExecuted::Blocked),
                receive => receive,
            };
        }
        match self.receive {
            Some(Ok(len)) => Ok(len),
            Some(Err(fault)) => Err(NotExecuted::BadReceive(fault)),
            None => Err(NotExecuted::NoReceive),
        }
    }

    /// Checks that `len` bytes fit in the current receive at `offset`, and returns where they end.
    #[inline]
    pub(super) fn check_room<H: Host>(
        &mut self,
        cx: &mut Context<'_, H>,
        offset: u32,
        len: u32,
    ) -> Result<u32, NotExecuted> {
        let room = self.current_receive(cx)?.min(MAX_MESSAGE);
        let end = offset.saturating_add(len);
        if end > room {
            return Err(Violation::ReceiveTooShort { len: end, room }.into());
        }
        Ok(end)
    }

    /// Completes the current receive with a message of `len` bytes, whose `last` packet has come.
    pub(super) fn complete_receive<H: Host>(
        &mut self,
        cx: &mut Context<'_, H>,
        last: &Packet<H::Payload>,
        len: u32,
        source: Qpn,
    ) {
        let headers = &last.headers;
        let imm_or_inv = if headers.operation.has_immediate() {
            ImmOrInv::Immediate(headers.immediate)
        } else if headers.operation.invalidates() {
            ImmOrInv::Invalidate(Rkey(headers.immediate))
        } else {
            ImmOrInv::None
        };
        let received = Received {
            len,
            is_write: headers.operation.is_write(),
            imm_or_inv,
            solicited: headers.solicited,
            source,
        };
        self.receive = None;
        cx.host.count(Count::Receives);
        cx.host.complete_receive(&received, last);
    }

    #[inline]
    fn end_message(&mut self) {
        self.message = Message::None;
        self.msn = self.msn.wrapping_add(1);
    }

    /// Checks that a request other than a SEND or a WRITE is between messages, and has no payload.
    fn check_bare_request<P>(&self, packet: &Packet<P>) -> Result<(), Violation> {
        if !matches!(self.message, Message::None) {
            return Err(Violation::Sequence);
        }
        if packet.len > 0 {
            return Err(Violation::MessageLength(packet.len));
        }
        Ok(())
    }

    /// Checks a READ or carries out an atomic operation, and returns the response to send.
    pub(super) fn execute_rd_atomic<H: Host>(
        &mut self,
        cx: &mut Context<'_, H>,
        packet: &Packet<H::Payload>,
    ) -> Result<Response, NotExecuted> {
        self.check_bare_request(packet)?;
        let resources = cx.host.responder_resources().len();
        if cx.setup.attributes.max_dest_rd_atomic == 0 || resources == 0 {
            return Err(Violation::NoResources.into());
        }
        // The peer has exceeded `max_dest_rd_atomic`. The specification would end the connection
        // (C9-86), but we can wait for a resource to come free.
        if self.responses.unsent() >= resources {
            return Err(NotExecuted::Deferred);
        }
        let msn = self.msn.wrapping_add(1);
        let response = match packet.headers.extension {
            Extension::Rdma(range) => {
                check_qp_access(cx, Access::READ)?;
                check_range(cx, range, Access::READ)?;
                Response::Read { range, msn }
            }
            // An earlier READ must not see what an atomic operation writes.
            _ if self.responses.may_read_memory() => return Err(NotExecuted::Deferred),
            Extension::Atomic(word, atomic) => {
                check_qp_access(cx, Access::ATOMIC)?;
                check_word(word)?;
                match cx.host.atomic(word, atomic) {
                    Ok(original) => Response::Atomic { original, msn },
                    Err(fault) => return Err(NotExecuted::from_access_fault(word, fault)),
                }
            }
            _ => return Err(Violation::Sequence.into()),
        };
        self.end_message();
        Ok(response)
    }

    /// Carries out an ATOMIC WRITE or a FLUSH, once nothing is left to answer before it.
    pub(super) fn execute_atomic_write_or_flush<H: Host>(
        &mut self,
        cx: &mut Context<'_, H>,
        packet: &Packet<H::Payload>,
    ) -> Result<(), NotExecuted> {
        self.check_bare_request(packet)?;
        if !self.responses.is_idle() {
            return Err(NotExecuted::Deferred);
        }
        match packet.headers.extension {
            Extension::AtomicWrite(word, value) => {
                check_qp_access(cx, Access::WRITE)?;
                check_word(word)?;
                let written = cx.host.atomic_write(word, value);
                written.map_err(|fault| NotExecuted::from_access_fault(word, fault))?;
            }
            Extension::Flush(range, flush) => {
                check_qp_access(cx, flush.access())?;
                let flushed = cx.host.flush(range, flush);
                flushed.map_err(|fault| NotExecuted::from_access_fault(range, fault))?;
            }
            _ => return Err(Violation::Sequence.into()),
        }
        self.end_message();
        Ok(())
    }
}

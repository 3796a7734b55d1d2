// SPDX-License-Identifier: GPL-2.0

//! What a step does, with the QP's own host or with a wrapper's.

use super::{QpHost, Signal, STEP_PACKETS};
use crate::counters::Count;
use crate::link::{Backlog, Batch};
use crate::net::{PathError, TxError};
use roce::{Blocked, Cause, Changes, Mtu, Packet, Progress, State};

/// A host with which the transport can take a step.
pub(crate) trait StepHost<'a>: roce::Host<Payload = Batch<'a>> + Sized {
    /// The QP's own host, which this is or wraps.
    fn base(&mut self) -> &mut QpHost<'a>;

    /// Gives the transport packets that have come, and returns how many it has taken.
    #[inline(always)]
    fn deliver<'b: 'a>(
        &mut self,
        transport: &mut roce::Qp,
        packet: &mut Packet<Batch<'b>>,
    ) -> Result<u32, Blocked> {
        transport.receive(self.base().step.now, packet, self)
    }

    /// Lets the transport send what is due.
    #[inline(always)]
    fn advance(&mut self, transport: &mut roce::Qp, budget: u32) -> Progress {
        transport.advance(self.base().step.now, budget, self)
    }

    /// Fails the QP, since one of its completions has found no room.
    #[cold]
    fn lose_completion(&mut self, transport: &mut roce::Qp) {
        let cause = self.base().resources.queues.overrun_cause();
        transport.fail(cause, self);
    }
}

impl<'a> StepHost<'a> for QpHost<'a> {
    #[inline(always)]
    fn base(&mut self) -> &mut Self {
        self
    }
}

/// What one step is to do.
pub(crate) struct Work<'a> {
    pub(crate) backlog: &'a mut Backlog,
    /// A set of [`Signal`]s.
    pub(crate) signals: u32,
    /// The most packets that the requester and the responder may each send.
    pub(crate) budget: u32,
}

/// Takes a step, and returns what it has left undone.
#[inline]
pub(crate) fn run<'a>(
    transport: &mut roce::Qp,
    host: &mut impl StepHost<'a>,
    work: Work<'_>,
) -> Progress {
    handle_signals(transport, host, work.signals);
    let received = receive_backlog(transport, host, work.backlog);
    // Receivers need not wait for what is sent next.
    host.base().notify();
    let mut left = host.advance(transport, work.budget);
    left.blocked |= received.is_err();
    left.more |= finish(transport, host);
    host.base().set_blocked(left.blocked);
    if transport.state() == State::Error {
        left.deadline = left.deadline.or(host.base().next_flush());
    }
    left
}

/// Handles the packets that wait, and then `batch`. Says whether all of that has been taken.
#[inline]
pub(crate) fn receive<'a, 'b: 'a>(
    transport: &mut roce::Qp,
    host: &mut impl StepHost<'a>,
    backlog: &mut Backlog,
    batch: Batch<'b>,
) -> bool {
    let is_taken = receive_backlog(transport, host, backlog).is_ok()
        && backlog.packets(host.base().step.inbox) == 0
        && receive_batch(transport, host, batch).is_ok();
    finish(transport, host);
    is_taken
}

/// Calls handlers and sends the last batch. Says whether the transport has news to act on.
#[inline]
pub(crate) fn finish<'a>(transport: &mut roce::Qp, host: &mut impl StepHost<'a>) -> bool {
    host.base().notify();
    let sent = host.base().transmitter.flush();
    let has_overrun = host.base().has_overrun;
    if let Err(error) = sent {
        handle_tx_error(transport, host, error);
    }
    if has_overrun {
        host.lose_completion(transport);
    }
    host.base().notify();
    sent.is_err() || has_overrun
}

#[cold]
fn handle_tx_error<'a>(transport: &mut roce::Qp, host: &mut impl StepHost<'a>, error: TxError) {
    let base = host.base();
    match error {
        TxError::Congested => transport.congested(base.step.now, &base.device.transport),
        // One bad address handle must not stop a datagram QP.
        TxError::Path(error) if error.is_fatal() && !base.link.is_datagram() => {
            base.path_error = Some(error);
            let cause = match error {
                PathError::TooBig { needed, mtu } => Cause::PathMtu {
                    needed,
                    available: mtu,
                },
                PathError::NetdevGone => Cause::SourceAddressGone,
                _ => Cause::Other("its path cannot work"),
            };
            transport.fail(cause, host);
        }
        TxError::Path(_) => {}
    }
}

#[inline]
fn handle_signals<'a>(transport: &mut roce::Qp, host: &mut impl StepHost<'a>, signals: u32) {
    if signals & Signal::PathChanged as u32 != 0 {
        host.base().trace_path();
        transport.path_changed();
    }
    if signals & Signal::CqOverrun as u32 != 0 {
        let cause = host.base().resources.queues.overrun_cause();
        transport.fail(cause, host);
    }
    // Datagrams have the port's MTU, which follows the network device.
    let base = host.base();
    if base.link.is_datagram() && transport.attributes().mtu.bytes() != base.device.mtu() {
        let changes = Changes {
            mtu: Mtu::new(base.device.mtu()),
            ..Changes::default()
        };
        transport.modify(&changes, host);
    }
}

/// Gives the transport a step's worth of the packets that wait.
fn receive_backlog<'a>(
    transport: &mut roce::Qp,
    host: &mut impl StepHost<'a>,
    backlog: &mut Backlog,
) -> Result<(), Blocked> {
    let mut packets = 0u32;
    while packets < STEP_PACKETS {
        let Some(batch) = backlog.pop(host.base().step.inbox) else {
            break;
        };
        packets = packets.saturating_add(batch.packets());
        if let Err(rest) = receive_batch(transport, host, batch) {
            backlog.put_back(rest);
            return Err(Blocked);
        }
    }
    Ok(())
}

/// Gives the transport all of `batch`. If a packet would block, the error is what is left.
#[inline]
fn receive_batch<'a, 'b: 'a>(
    transport: &mut roce::Qp,
    host: &mut impl StepHost<'a>,
    batch: Batch<'b>,
) -> Result<(), Batch<'b>> {
    let base = host.base();
    let counters = base.counters;
    if !base.link.accepts(&batch, base.device) {
        counters.add(Count::WrongAddress, batch.packets().into());
        return Ok(());
    }
    let Some(mut packet) = batch.first(counters) else {
        return Ok(());
    };
    loop {
        host.base().traffic.received(&packet.headers);
        // The first is traced before what it causes. Whether the others are taken is yet to be seen.
        host.base().trace_received(&packet, 0..1);
        let Ok(taken) = host.deliver(transport, &mut packet) else {
            return Err(packet.payload);
        };
        host.base().trace_received(&packet, 1..taken);
        if !Batch::advance(&mut packet, taken, counters) {
            return Ok(());
        }
    }
}

// SPDX-License-Identifier: GPL-2.0

//! Receiving on UC and UD, where whatever the sender gets wrong costs only its message.

use super::execute::place_in_receive;
use super::{Message, NotExecuted, Responder};
use crate::context::{Context, Stop};
use crate::wire::{Extension, GRH_LEN, GSI_QKEY};
use crate::{Cause, Count, Host, Packet, QpType, Qpn, Violation};

impl Responder {
    /// Handles up to `count` packets of a UC batch, and returns how many it has taken.
    pub(crate) fn receive_uc<H: Host>(
        &mut self,
        cx: &mut Context<'_, H>,
        packet: &Packet<H::Payload>,
        count: u32,
    ) -> Result<u32, Stop> {
        let psn = packet.headers.psn;
        let starts_message = packet.headers.operation.starts();
        if starts_message && !matches!(self.message, Message::None) {
            // The last message lost its end. Its receive is still current, and is used again.
            cx.host.count(Count::BrokenMessage);
            self.message = Message::None;
        }
        // A new message may have any PSN, since whole messages may have been lost before it.
        let result = if starts_message || psn == self.expected {
            self.execute_segments(cx, packet, count)
        } else {
            Err(Violation::Sequence.into())
        };
        let taken = match result {
            Ok(executed) => executed,
            Err(why) => {
                self.drop_message(cx, why)?;
                1
            }
        };
        self.expected = psn.plus(taken);
        Ok(taken)
    }

    /// Delivers a datagram, or drops it.
    pub(crate) fn receive_ud<H: Host>(
        &mut self,
        cx: &mut Context<'_, H>,
        packet: &Packet<H::Payload>,
    ) -> Result<(), Stop> {
        let our_qkey = match cx.setup.kind {
            QpType::Gsi => GSI_QKEY,
            _ => cx.setup.attributes.qkey,
        };
        match packet.headers.extension {
            Extension::Datagram { qkey, source } if qkey == our_qkey => {
                if let Err(why) = self.execute_datagram(cx, packet, source) {
                    self.drop_message(cx, why)?;
                }
            }
            _ => cx.host.count(Count::BadQkey),
        }
        Ok(())
    }

    /// Places a datagram's network header and payload in a receive, and completes that.
    fn execute_datagram<H: Host>(
        &mut self,
        cx: &mut Context<'_, H>,
        packet: &Packet<H::Payload>,
        source: Qpn,
    ) -> Result<(), NotExecuted> {
        let len = self.check_room(cx, GRH_LEN, packet.len)?;
        let placed = cx.host.place_grh(packet);
        placed.map_err(NotExecuted::from_receive_fault)?;
        place_in_receive(cx, GRH_LEN, &packet.payload, packet.len)?;
        self.complete_receive(cx, packet, len, source);
        Ok(())
    }

    /// Drops and counts a message that was not executed, unless our own memory is the reason.
    #[inline]
    fn drop_message<H: Host>(
        &mut self,
        cx: &mut Context<'_, H>,
        why: NotExecuted,
    ) -> Result<(), Stop> {
        let count = match why {
            NotExecuted::Blocked => return Err(Stop::Blocked),
            NotExecuted::BadReceive(fault) => return Err(Stop::Receive(Cause::Receive(fault))),
            NotExecuted::NoReceive | NotExecuted::Deferred => Count::NoReceive,
            NotExecuted::Violation(violation) => match violation {
                Violation::Sequence => Count::BrokenMessage,
                Violation::ReceiveTooShort { .. } => Count::ReceiveTooShort,
                Violation::Access(..) => Count::AccessViolation,
                _ => Count::InvalidRequest,
            },
        };
        cx.host.count(count);
        self.message = Message::None;
        Ok(())
    }
}

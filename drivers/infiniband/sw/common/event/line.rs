// SPDX-License-Identifier: GPL-2.0

//! An event as one line of text.

use super::{Event, Kind, Process, Qp, Text, Transport};
use core::fmt::{self, Display, Formatter, Write};

impl Display for Text<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for &byte in self.0 {
            let is_printable = byte.is_ascii_graphic() || byte == b' ';
            f.write_char(if is_printable { byte.into() } else { '?' })?;
        }
        Ok(())
    }
}

/// As `NAME[PID]`.
impl Display for Process<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        // No name may pass for another line or field of the log.
        for &byte in self.name.0 {
            f.write_char(if byte.is_ascii_graphic() {
                byte.into()
            } else {
                '_'
            })?;
        }
        write!(f, "[{}]", self.pid)
    }
}

impl Display for Qp {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let transport = match self.transport {
            Transport::Rc => "RC",
            Transport::Uc => "UC",
            Transport::Ud => "UD",
            Transport::Gsi => "GSI",
        };
        write!(f, "{transport} QP {}", self.number)
    }
}

/// Shows whose mistake an event is, as in `server[412] RC QP 17 wr_id 0x5`.
pub struct Culprit<'e, 'a>(pub &'e Event<'a>);

impl Display for Culprit<'_, '_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.0.process {
            Some(process) => process.fmt(f)?,
            None => f.write_str("kernel[0]")?,
        }
        if let Some(qp) = self.0.qp {
            write!(f, " {qp}")?;
        }
        if let Some(request) = self.0.request {
            write!(f, " wr_id {:#x}", request.id)?;
        }
        Ok(())
    }
}

impl Event<'_> {
    fn write_qp(&self, f: &mut Formatter<'_>, separator: &str) -> fmt::Result {
        match self.qp {
            Some(qp) => write!(f, "{qp}{separator}"),
            None => Ok(()),
        }
    }
}

/// As in the kernel's log.
impl Display for Event<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", self.device)?;
        let culprit = Culprit(self);
        match self.kind {
            Kind::Mistake { mistake, .. } => {
                let advice = mistake.advice();
                write!(
                    f,
                    "strict: {}: {culprit}: {mistake}.",
                    mistake.check().name()
                )?;
                write!(
                    f,
                    " On hardware: {}. Cure: {}.",
                    advice.on_hardware, advice.cure
                )
            }
            Kind::MoreMistakes { check, count, .. } => {
                write!(f, "strict: {}: {culprit}: {count} more", check.name())
            }
            Kind::QpFailed { peer, cause } => {
                self.write_qp(f, " ")?;
                if let Some(peer) = peer {
                    write!(f, "(peer {} QP {}) ", peer.gid.to_canonical(), peer.qpn)?;
                }
                write!(f, "failed: {}", cause.text)
            }
            Kind::CompletionLost { cause } => {
                self.write_qp(f, ": ")?;
                cause.text.fmt(f)
            }
            Kind::VerbRefused {
                verb,
                arguments,
                cause,
                ..
            } => {
                self.write_qp(f, ": ")?;
                let space = if arguments.0.is_empty() { "" } else { " " };
                write!(f, "{verb}{space}{arguments} refused: {}", cause.text)
            }
            Kind::NoDrainEvent => {
                self.write_qp(f, ": ")?;
                f.write_str(
                    "no SQ_DRAINED will come, since en_sqd_async_notify is not in attr_mask",
                )
            }
            Kind::DatagramDropped => {
                self.write_qp(f, ": ")?;
                f.write_str("has dropped a datagram, since no receive was posted")
            }
            Kind::Injected { rule } => match self.qp {
                Some(qp) => write!(f, "fault: fired on QP {}: {rule}", qp.number),
                None => write!(f, "fault: fired: {rule}"),
            },
        }
    }
}

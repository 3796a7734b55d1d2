// SPDX-License-Identifier: GPL-2.0

//! Strict mode on one QP: its record, its reports and its changes of state.

mod requester;
mod responder;
mod start;

use super::connections::{Address, End, Listing, Responder};
use super::mistake::Mistake;
use super::{Check, Object, Setting, Strict};
use crate::abi::sge::Sges;
use crate::link::QpLink;
use crate::memory::{KeyKind, QpMemory};
use crate::queues::{Occupancy, QpQueues};
use core::fmt;
use kernel::prelude::*;
use kernel::sync::Arc;
use rdma::task::Process;
use rdma::text::Text;
use roce::{Attributes, Changes, Nanos, State};

/// All that strict mode keeps of a QP.
pub(crate) struct QpChecks {
    strict: Arc<Strict>,
    setting: Setting,
    /// The one that made the QP. A kernel consumer has none.
    process: Option<Process>,
    /// The rules that it has logged.
    logged: u32,
    /// The transport's, as of the last `modify_qp`.
    attributes: Option<Attributes>,
    /// It is in SQE or the error state, where requests are only flushed.
    has_failed: bool,
    listing: Option<Listing>,
    requests: requester::Requests,
    starts: start::Starts,
    arrivals: responder::Arrivals,
}

impl QpChecks {
    /// For a QP with `queues` that the current task is making.
    pub(crate) fn new(
        strict: &Arc<Strict>,
        setting: Setting,
        queues: &QpQueues,
    ) -> Result<KBox<Self>> {
        let checks = Self {
            strict: strict.clone(),
            setting,
            process: (!queues.sends.limits.kernel).then(Process::current),
            logged: 0,
            attributes: None,
            has_failed: false,
            listing: None,
            requests: requester::Requests::new(&queues.sends).ok_or(ENOMEM)?,
            starts: start::Starts::default(),
            arrivals: responder::Arrivals::default(),
        };
        Ok(KBox::new(checks, GFP_KERNEL_ACCOUNT)?)
    }

    /// Logs a line that is no report, more freely than the device does.
    pub(crate) fn log(&self, message: fmt::Arguments<'_>) {
        self.strict.log(false, message);
    }
}

/// A QP's checks with what they look at, for the length of one hook.
pub(crate) struct Checker<'a> {
    pub(crate) checks: &'a mut QpChecks,
    pub(crate) queues: &'a QpQueues,
    pub(crate) memory: &'a mut QpMemory,
    pub(crate) link: &'a QpLink,
    pub(crate) now: Nanos,
}

impl Checker<'_> {
    fn has(&self, rule: Check) -> bool {
        self.checks.setting.has(rule)
    }

    fn report(&mut self, id: Option<u64>, mistake: Mistake) {
        self.report_many(id, mistake, 1);
    }

    /// Reports `count` like mistakes, the first of which is in the request with `id`.
    #[cold]
    fn report_many(&mut self, id: Option<u64>, mistake: Mistake, count: u32) {
        let (rule, link, checks) = (mistake.rule(), self.link, &mut *self.checks);
        if !checks.setting.has(rule) {
            return;
        }
        let is_first = checks.strict.count(rule, count);
        if checks.logged & rule.bit() != 0 {
            return;
        }
        let culprit = match (&checks.process, id) {
            (Some(it), Some(id)) => Text::<80>::new(format_args!("{it} {link} wr_id {id:#x}")),
            (Some(it), None) => Text::new(format_args!("{it} {link}")),
            // Its identifiers are kernel addresses.
            (None, _) => Text::new(format_args!("kernel[0] {link}")),
        };
        let name = rule.name();
        if (checks.strict).log(
            is_first,
            format_args!("strict: {name}: {culprit}: {mistake}"),
        ) {
            checks.logged |= rule.bit();
        }
    }

    /// Asks the peer's QP, if it is in strict mode in this kernel.
    fn ask_peer<R>(&self, ask: impl FnOnce(&Responder) -> R) -> Option<R> {
        self.checks.listing.as_ref()?.ask_peer(ask)
    }

    /// The request with `id` is about to get a completion.
    fn check_room(&mut self, id: u64, cq: Occupancy) {
        if cq.waiting >= cq.size && !cq.is_overtaken {
            self.report(Some(id), Mistake::CqOverflow { size: cq.size });
        }
    }

    /// A completion has been lost.
    pub(crate) fn cq_overran(&self) {
        // Any other QP logs it as its failure.
        if self.checks.has_failed {
            let cause = self.queues.overrun_cause();
            self.checks.log(format_args!("{}: {cause}", self.link));
        }
    }

    /// Reports the first key of a request that the program has taken away or mixed up.
    fn check_lkeys(&mut self, id: u64, sges: Sges<'_>) {
        let mut lkeys = sges.filter(|sge| sge.len > 0).map(|sge| sge.lkey);
        let was_destroyed = |lkey| self.checks.strict.was_destroyed(Object::Region { lkey });
        let mistake = lkeys.find_map(|lkey| match self.memory.keys().kind_of(lkey) {
            KeyKind::RkeyOnly => Some(Mistake::RkeyAsLkey(lkey)),
            KeyKind::Unknown if was_destroyed(lkey) => Some(Mistake::RegionDeregistered { lkey }),
            _ => None,
        });
        mistake.inspect(|&mistake| self.report(Some(id), mistake));
    }

    /// Ends every delay before `changes` are made, and says whether that lets requests begin.
    pub(crate) fn modifying(&mut self, from: State, changes: &mut Changes) -> bool {
        self.land_late_bytes();
        let is_draining = (from, changes.state) == (State::Rts, Some(State::Sqd));
        if is_draining && changes.notify_drained.is_none() && self.has(Check::DrainEvent) {
            changes.notify_drained = Some(false);
            self.checks.log(format_args!(
                "{}: no SQ_DRAINED will come, since en_sqd_async_notify is not in attr_mask",
                self.link
            ));
        }
        if changes.state == Some(State::Reset) {
            self.report_suspects();
        }
        let (path, port) = (changes.mtu, self.checks.strict.device.mtu());
        if let Some(path) = path.map(|mtu| mtu.bytes()).filter(|&path| path > port) {
            self.report(None, Mistake::PathMtu { path, port });
        }
        // An adapter would have begun them by the time that it obeys a command.
        self.checks.starts.release(self.now)
    }

    /// `modify_qp` has left the transport like this.
    pub(crate) fn modified(&mut self, state: State, attributes: &Attributes) {
        let checks = &mut *self.checks;
        checks.attributes = Some(*attributes);
        checks.has_failed = matches!(state, State::Sqe | State::Error);
        checks.listing = None;
        if state == State::Reset {
            checks.requests.reset();
            checks.starts.reset();
            checks.arrivals.reset();
        }
        if !matches!(state, State::Rtr | State::Rts | State::Sqd) {
            return;
        }
        let qpn = self.link.qpn.get();
        let address = match &self.link.peer {
            Some(peer) => Address::Connected {
                local: End {
                    gid: peer.vector.source,
                    qpn,
                },
                remote: End {
                    gid: peer.vector.destination,
                    qpn: attributes.peer.get(),
                },
            },
            None => Address::Datagram { qpn },
        };
        let responder = Responder {
            mtu: attributes.mtu.bytes(),
            max_dest_rd_atomic: attributes.max_dest_rd_atomic,
            keys: self.memory.keys().clone(),
            receives: self.queues.receives.clone(),
            receive_cq: self.queues.receive_cq.cq.clone(),
        };
        checks.listing = checks.strict.connections.list(address, responder);
    }
}

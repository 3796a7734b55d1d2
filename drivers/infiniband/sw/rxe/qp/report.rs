// SPDX-License-Identifier: GPL-2.0

//! What a QP tells of itself: to `query_qp`, to `rdma resource` and to the log.

use super::engine::Engine;
use super::Qp;
use crate::net::{Description, Trouble};
use core::fmt::{self, Display, Formatter};
use core::net::Ipv6Addr;
use kernel::prelude::*;
use rdma::verbs::qp::{Capacity, Details, Kind, Report};
use roce::Cause;

/// The line that a failing QP logs.
pub(super) struct FailureLine<'a> {
    pub(super) qp: &'a Qp,
    pub(super) peer: Option<(Ipv6Addr, u32)>,
    pub(super) cause: &'a Cause,
    pub(super) trouble: Option<Trouble>,
}

impl Display for Qp {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let kind = match self.kind {
            Kind::Rc => "RC",
            Kind::Uc => "UC",
            Kind::Ud => "UD",
            Kind::Gsi => "GSI",
        };
        write!(f, "{kind} QP {}", self.number.get())
    }
}

impl Display for FailureLine<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.qp)?;
        if let Some((gid, qpn)) = self.peer {
            write!(f, " (peer {} QP {qpn})", gid.to_canonical())?;
        }
        f.write_str(" failed: ")?;
        // What this host knows for sure goes before the transport's guesses.
        if let Some(trouble) = self.trouble {
            f.write_fmt(fmt!("{trouble}; "))?;
        }
        write!(f, "{}", self.cause)
    }
}

/// A path on one line.
pub(super) struct PathLine(pub(super) Description);

impl Display for PathLine {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Description {
            source,
            destination,
            netdev,
            next_hop,
            mac,
            ..
        } = &self.0;
        write!(f, "src={source} dst={destination}")?;
        netdev.map_or(Ok(()), |netdev| f.write_fmt(fmt!(" netdev={netdev}")))?;
        next_hop.map_or(Ok(()), |next_hop| write!(f, " next_hop={next_hop}"))?;
        mac.map_or(Ok(()), |mac| f.write_fmt(fmt!(" next_hop_mac={mac}")))
    }
}

fn describe_path(path: &Description, details: &mut Details<'_>) -> Result {
    details.text(c"src", format_args!("{}", path.source))?;
    details.text(c"dst", format_args!("{}", path.destination))?;
    path.netdev
        .map_or(Ok(()), |netdev| details.text(c"netdev", fmt!("{netdev}")))?;
    path.next_hop.map_or(Ok(()), |next_hop| {
        details.text(c"next_hop", format_args!("{next_hop}"))
    })?;
    path.mac
        .map_or(Ok(()), |mac| details.text(c"next_hop_mac", fmt!("{mac}")))?;
    path.mtu
        .map_or(Ok(()), |mtu| details.number(c"route_mtu", mtu))?;
    details.number(c"trains", path.trains.into())
}

impl Engine {
    pub(super) fn capacity(&self) -> Capacity {
        let (sends, receives) = (&self.resources.sends, &self.resources.receives);
        let own = |size: u32| if receives.is_shared() { 0 } else { size };
        Capacity {
            max_send_wr: sends
                .ring
                .geometry
                .capacity()
                .min(crate::limits::QUEUE_DEPTH),
            max_send_sge: sends.limits.max_sge,
            max_inline_data: sends.limits.max_inline,
            max_recv_wr: own(receives.capacity()),
            max_recv_sge: own(receives.max_sge),
            max_rdma_ctxs: 0,
        }
    }

    pub(super) fn report(&self) -> Report {
        let (snapshot, state) = (self.transport.snapshot(), self.transport.state() as u32);
        let mut attributes = self.resources.attributes;
        (attributes.qp_state, attributes.cur_qp_state) = (Some(state), Some(state));
        attributes.sq_psn = attributes.sq_psn.map(|_| snapshot.send_psn.get());
        attributes.rq_psn = attributes.rq_psn.map(|_| snapshot.receive_psn.get());
        Report {
            attributes,
            address: self.resources.route.as_ref().map(|route| route.vector),
            draining: snapshot.draining,
            capacity: self.capacity(),
            signal_all: self.resources.signal_all,
        }
    }

    pub(super) fn describe(&self, qp: &Qp, details: &mut Details<'_>) -> Result {
        if let Some(route) = &self.resources.route {
            describe_path(&route.path.describe(), details)?;
            details.number(c"loopback", route.is_local.into())?;
        }
        if qp.kind == Kind::Rc {
            let snapshot = self.transport.snapshot();
            details.number(
                c"rtt_us",
                u32::try_from(snapshot.round_trip.div_ceil(1000)).unwrap_or(u32::MAX),
            )?;
            details.number(c"window", snapshot.window)?;
            details.number(c"unacked_psn", snapshot.unacknowledged_psn.get())?;
        }
        match self.transport.last_failure() {
            Some(cause) => details.text(c"last_error", format_args!("{cause}")),
            None => details.text(c"last_error", format_args!("none")),
        }
    }
}

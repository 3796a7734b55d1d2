// SPDX-License-Identifier: GPL-2.0

//! The network's counters.

roce::counts! {
    pub(crate) enum Count;
    /// Packets that the network stack took.
    SentPkts = c"sent_pkts",
    /// The bytes of the sent packets, from the IP header on.
    SentBytes = c"sent_bytes",
    /// Batches of more than one packet that the network stack took.
    SentBatches = c"sent_trains",
    /// Packets that reached a QP, good or bad.
    RcvdPkts = c"rcvd_pkts",
    /// The bytes of the received packets, from the IP header on.
    RcvdBytes = c"rcvd_bytes",
    /// Batches of more than one packet that reached a QP.
    RcvdBatches = c"rcvd_trains",
    /// Packets that could not be sent, for any reason.
    SendErr = c"send_err",
    /// Packets that a full queue of this host dropped.
    SendQueueFull = c"send_queue_full",
    /// Packets not sent for lack of memory.
    SendNoMemory = c"send_no_memory",
    /// Packets not sent for lack of a route.
    SendNoRoute = c"send_no_route",
    /// Packets not sent because their netdev was down, without carrier, or gone.
    SendLinkDown = c"send_link_down",
    /// Packets not sent because their source address is not the host's, or is of the wrong family.
    SendBadSource = c"send_bad_source",
    /// Packets not sent because they are too long for the path.
    SendTooBig = c"send_too_big",
    /// Packets that this host's firewall dropped.
    SendFiltered = c"send_filtered",
    /// Packets dropped for a wrong ICRC.
    RcvdBadIcrc = c"rcvd_bad_icrc",
    /// Packets dropped as too short, of an unknown opcode or version, with IP options, or for a
    /// multicast group and a single QP at once.
    RcvdMalformed = c"rcvd_malformed",
    /// Packets dropped because their destination address is no port's GID.
    RcvdUnknownGid = c"rcvd_unknown_gid",
    /// Times that the port's netdev went down or lost its carrier.
    LinkDowned = c"link_downed",
    /// Routes looked up because none was cached, or the cached one was outdated.
    RouteLookups = c"path_route_lookups",
    /// Times that the routes from an address were outdated, because it or its netdev changed.
    RouteFlushes = c"path_route_flushes",
    /// Times that a route led to another netdev or next hop than before.
    NextHopChanges = c"path_next_hop_changes",
    /// Times that a next hop's hardware address changed.
    MacChanges = c"path_mac_changes",
    /// Times that the whole link was asked for a silent next hop.
    Solicits = c"path_solicits",
    /// Times that a QP turned to single packets because its batches did not arrive.
    GsoFallbacks = c"train_fallbacks",
}

/// Where counts go: to a port, or to a QP and its port.
pub(crate) trait Counters {
    /// Adds `amount` to a counter. This may be called in any context.
    fn count(&self, count: Count, amount: u64);
}

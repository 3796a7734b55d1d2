// SPDX-License-Identifier: GPL-2.0

//! Delay, loss, a limited rate and partitions, as the queueing discipline netem makes them.
//!
//! A netdev gets a sorter with two bands. The first takes all packets that no filter picks, and the
//! second those that one does. Every function here can be repeated, and then changes what is there.

use super::netlink::{bytes, encode, Netlink};
use super::ROCE_PORT;
use anyhow::Result;
use netlink_packet_core::{DefaultNla, NLM_F_CREATE};
use netlink_packet_route::tc::{TcAttribute, TcFilterU32, TcFilterU32Option, TcHandle, TcMessage};
use netlink_packet_route::tc::{TcOption, TcU32Key, TcU32Selector, TcU32SelectorFlags};
use netlink_packet_route::RouteNetlinkMessage as Message;
use nix::libc::{ETH_P_ALL, ETH_P_IP, ETH_P_IPV6, IPPROTO_UDP};
use serde::{Deserialize, Serialize};
use std::time::Duration;

// <linux/rtnetlink.h> and <linux/pkt_sched.h>
const TCA_OPTIONS: u16 = 2;
const TCA_NETEM_RATE: u16 = 6;
const TCA_NETEM_RATE64: u16 = 8;
const TCA_NETEM_LATENCY64: u16 = 10;
const TCA_TBF_PARMS: u16 = 1;
const TCA_TBF_BURST: u16 = 6;
const TC_LINKLAYER_ETHERNET: u8 = 1;
const TC_PRIO_MAX: usize = 15;

/// The packets that can wait for a slow port, as many as in a netdev's usual queue.
const QUEUE: f64 = 1000.0;
/// The most packets that can be delayed at once, so that a flood cannot fill the guest's memory.
const MOST_DELAYED: f64 = 100_000.0;
/// The size by which the packets in flight are reckoned: a full one at the least RDMA MTU.
const PACKET_BYTES: f64 = 256.0;

/// More than the headers of Ethernet and of VLANs.
const LINK_HEADER_BYTES: u32 = 64;

const SORTER: TcHandle = TcHandle { major: 1, minor: 0 };
const MAIN_BAND: TcHandle = TcHandle { major: 1, minor: 1 };
const PICKED_BAND: TcHandle = TcHandle { major: 1, minor: 2 };
/// The discipline that cuts batches into packets, and the place behind it.
const SPLITTER: TcHandle = TcHandle { major: 2, minor: 0 };
const BEHIND_SPLITTER: TcHandle = TcHandle { major: 2, minor: 1 };

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Impairments {
    pub delay: Duration,
    /// A fraction of 1.
    pub loss: f64,
    pub bytes_per_second: Option<u64>,
}

impl Impairments {
    pub fn any(&self) -> bool {
        *self != Self::default()
    }

    /// What a packet suffers that meets these and then `others`.
    pub fn and(&self, others: &Self) -> Self {
        let rates = self
            .bytes_per_second
            .into_iter()
            .chain(others.bytes_per_second);
        Self {
            delay: self.delay + others.delay,
            loss: 1.0 - (1.0 - self.loss) * (1.0 - others.loss),
            bytes_per_second: rates.min(),
        }
    }

    /// Impairs all that a netdev sends, packet by packet.
    pub fn apply_to_all(&self, netdev: u32, mtu: u16) -> Result<()> {
        let socket = Netlink::open(netlink_sys::protocols::NETLINK_ROUTE)?;
        socket.command(sorter(netdev), NLM_F_CREATE)?;
        socket.command(splitter(netdev, mtu), NLM_F_CREATE)?;
        socket.command(self.netem(netdev, BEHIND_SPLITTER), NLM_F_CREATE)
    }

    /// Impairs the RoCE packets that a netdev sends, and leaves others alone.
    pub(super) fn apply_to_roce(&self, netdev: u32) -> Result<()> {
        let socket = Netlink::open(netlink_sys::protocols::NETLINK_ROUTE)?;
        socket.command(sorter(netdev), NLM_F_CREATE)?;
        socket.command(self.netem(netdev, PICKED_BAND), NLM_F_CREATE)?;
        // The driver sends no IP options or extension headers, so the UDP header's place is fixed.
        let udp = IPPROTO_UDP as u32;
        let ipv4 = vec![key(8, 0x00ff_0000, udp << 16), roce_port_key(20)];
        socket.command(filter(netdev, ETH_P_IP as u16, ipv4, None), NLM_F_CREATE)?;
        let ipv6 = vec![key(4, 0x0000_ff00, udp << 8), roce_port_key(40)];
        socket.command(filter(netdev, ETH_P_IPV6 as u16, ipv6, None), NLM_F_CREATE)
    }

    fn netem(&self, netdev: u32, parent: TcHandle) -> Message {
        let mut message = TcMessage::with_index(netdev as i32);
        message.header.parent = parent;
        message.attributes = vec![
            TcAttribute::Kind("netem".into()),
            TcAttribute::Other(self.netem_options()),
        ];
        Message::NewQueueDiscipline(message)
    }

    /// Netem's limit counts the packets that are on the wire too.
    fn limit(&self) -> u32 {
        let in_flight = match self.bytes_per_second {
            Some(rate) => rate as f64 * self.delay.as_secs_f64() / PACKET_BYTES,
            None => MOST_DELAYED,
        };
        (QUEUE + in_flight.min(MOST_DELAYED)) as u32
    }

    fn netem_options(&self) -> DefaultNla {
        let loss = (self.loss * f64::from(u32::MAX)) as u32;
        // struct tc_netem_qopt: latency, limit, loss, gap, duplicate and jitter
        let mut options = words(&[0, self.limit(), loss, 0, 0, 0]);
        let delay = self.delay.as_nanos() as u64;
        // The kernel takes the greater of the two rates, and 0 is no limit.
        let rate = self.bytes_per_second.unwrap_or(0);
        options.extend(encode(&[
            bytes(TCA_NETEM_LATENCY64, delay.to_ne_bytes()),
            bytes(TCA_NETEM_RATE, words(&[0; 4])),
            bytes(TCA_NETEM_RATE64, rate.to_ne_bytes()),
        ]));
        bytes(TCA_OPTIONS, options)
    }
}

/// Has a port of a bridge drop all that has come in by the port called `source`.
pub fn cut_off(port: u32, source: &str) -> Result<()> {
    let socket = Netlink::open(netlink_sys::protocols::NETLINK_ROUTE)?;
    let lose_all = Impairments {
        loss: 1.0,
        ..Impairments::default()
    };
    socket.command(sorter(port), NLM_F_CREATE)?;
    socket.command(lose_all.netem(port, PICKED_BAND), NLM_F_CREATE)?;
    let any_packet = vec![key(0, 0, 0)];
    socket.command(
        filter(port, ETH_P_ALL as u16, any_packet, Some(source)),
        NLM_F_CREATE,
    )
}

/// Undoes every [`cut_off`] of a port.
pub fn reconnect(port: u32) -> Result<()> {
    let socket = Netlink::open(netlink_sys::protocols::NETLINK_ROUTE)?;
    socket.command(sorter(port), NLM_F_CREATE)?;
    let mut all_filters = TcMessage::with_index(port as i32);
    all_filters.header.parent = SORTER;
    socket.command(Message::DelTrafficFilter(all_filters), 0)
}

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_ne_bytes()).collect()
}

fn sorter(netdev: u32) -> Message {
    // struct tc_prio_qopt: two bands, and the first for every priority
    let mut options = words(&[2]);
    options.extend([0; TC_PRIO_MAX + 1]);
    let mut message = TcMessage::with_index(netdev as i32);
    message.header.parent = TcHandle::ROOT;
    message.header.handle = SORTER;
    message.attributes = vec![
        TcAttribute::Kind("prio".into()),
        TcAttribute::Other(bytes(TCA_OPTIONS, options)),
    ];
    Message::NewQueueDiscipline(message)
}

/// Netem would lose a GSO batch whole. A token bucket cuts up what is larger than itself, and at its
/// highest rate it holds nothing back.
fn splitter(netdev: u32, mtu: u16) -> Message {
    // struct tc_tbf_qopt: a rate, no peak rate, and three numbers that the bucket's size replaces
    let mut parameters = vec![0, TC_LINKLAYER_ETHERNET, 0, 0, 0, 0, 0, 0];
    parameters.extend(words(&[u32::MAX, 0, 0, 0, 0, 0, 0]));
    let bucket = u32::from(mtu) + LINK_HEADER_BYTES;
    let options = [
        bytes(TCA_TBF_PARMS, parameters),
        bytes(TCA_TBF_BURST, bucket.to_ne_bytes()),
    ];
    let mut message = TcMessage::with_index(netdev as i32);
    message.header.parent = MAIN_BAND;
    message.header.handle = SPLITTER;
    message.attributes = vec![
        TcAttribute::Kind("tbf".into()),
        TcAttribute::Other(bytes(TCA_OPTIONS, encode(&options))),
    ];
    Message::NewQueueDiscipline(message)
}

/// Picks the packets of one protocol that match all keys, and have come in by `source` if it is given.
fn filter(netdev: u32, ethertype: u16, keys: Vec<TcU32Key>, source: Option<&str>) -> Message {
    let mut selector = TcU32Selector::default();
    selector.flags = TcU32SelectorFlags::Terminal;
    selector.nkeys = keys.len() as u8;
    selector.keys = keys;
    let mut options = vec![
        TcOption::U32(TcFilterU32Option::ClassId(PICKED_BAND)),
        TcOption::U32(TcFilterU32Option::Selector(selector)),
    ];
    if let Some(source) = source {
        options.push(TcOption::U32(TcFilterU32Option::Indev(
            format!("{source}\0").into(),
        )));
    }
    let mut message = TcMessage::with_index(netdev as i32);
    message.header.parent = SORTER;
    // The upper half is the priority. With 0 there, the kernel picks one.
    message.header.info = ethertype.to_be().into();
    message.attributes = vec![
        TcAttribute::Kind(TcFilterU32::KIND.into()),
        TcAttribute::Options(options),
    ];
    Message::NewTrafficFilter(message)
}

/// Matches some bits of the word that is `offset` bytes into the IP header.
fn key(offset: i32, mask: u32, value: u32) -> TcU32Key {
    let mut key = TcU32Key::default();
    key.off = offset;
    key.mask = mask;
    key.val = value;
    key
}

/// The destination port is the lower half of the UDP header's first word.
fn roce_port_key(ip_header_bytes: i32) -> TcU32Key {
    key(ip_header_bytes, 0xffff, ROCE_PORT.into())
}

// SPDX-License-Identifier: GPL-2.0

//! Delay, loss and a limited rate, as the queueing discipline netem makes them.

use super::netlink::{bytes, encode, Netlink};
use super::ROCE_PORT;
use anyhow::Result;
use netlink_packet_core::{DefaultNla, NLM_F_CREATE};
use netlink_packet_route::tc::{TcAttribute, TcFilterU32, TcFilterU32Option, TcHandle, TcMessage};
use netlink_packet_route::tc::{TcOption, TcU32Key, TcU32Selector, TcU32SelectorFlags};
use netlink_packet_route::RouteNetlinkMessage as Message;
use nix::libc::{ETH_P_IP, ETH_P_IPV6, IPPROTO_UDP};
use serde::{Deserialize, Serialize};
use std::time::Duration;

// <linux/rtnetlink.h> and <linux/pkt_sched.h>
const TCA_OPTIONS: u16 = 2;
const TCA_NETEM_RATE: u16 = 6;
const TCA_NETEM_RATE64: u16 = 8;
const TCA_NETEM_LATENCY64: u16 = 10;
const TC_PRIO_MAX: usize = 15;

/// The packets that can wait for a slow port, as many as in a netdev's usual queue.
const QUEUE: f64 = 1000.0;
/// The most packets that can be delayed at once, so that a flood cannot fill the guest's memory.
const MOST_DELAYED: f64 = 100_000.0;
/// The size by which the packets in flight are reckoned: a full one at the least RDMA MTU.
const PACKET_BYTES: f64 = 256.0;

/// The discipline that sorts RoCE packets from others, and its second band, which is theirs.
const SORTER: TcHandle = TcHandle { major: 1, minor: 0 };
const ROCE_BAND: TcHandle = TcHandle { major: 1, minor: 2 };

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

    /// Impairs all that a netdev sends.
    pub(super) fn apply_to_all(&self, netdev: u32) -> Result<()> {
        let socket = Netlink::open(netlink_sys::protocols::NETLINK_ROUTE)?;
        socket.command(self.netem(netdev, TcHandle::ROOT), NLM_F_CREATE)
    }

    /// Impairs the RoCE packets that a netdev sends, and leaves others alone.
    pub(super) fn apply_to_roce(&self, netdev: u32) -> Result<()> {
        let socket = Netlink::open(netlink_sys::protocols::NETLINK_ROUTE)?;
        socket.command(sorter(netdev), NLM_F_CREATE)?;
        socket.command(self.netem(netdev, ROCE_BAND), NLM_F_CREATE)?;
        // The driver sends no IP options or extension headers, so the UDP header's place is fixed.
        let udp = IPPROTO_UDP as u32;
        let ipv4 = vec![key(8, 0x00ff_0000, udp << 16), roce_port_key(20)];
        socket.command(roce_filter(netdev, ETH_P_IP as u16, ipv4), NLM_F_CREATE)?;
        let ipv6 = vec![key(4, 0x0000_ff00, udp << 8), roce_port_key(40)];
        socket.command(roce_filter(netdev, ETH_P_IPV6 as u16, ipv6), NLM_F_CREATE)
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
        let mut more = vec![bytes(TCA_NETEM_LATENCY64, delay.to_ne_bytes())];
        if let Some(rate) = self.bytes_per_second {
            // The kernel takes the greater of the two rates.
            more.push(bytes(TCA_NETEM_RATE, words(&[0; 4])));
            more.push(bytes(TCA_NETEM_RATE64, rate.to_ne_bytes()));
        }
        options.extend(encode(&more));
        bytes(TCA_OPTIONS, options)
    }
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

/// Sends the packets of one IP version that match all keys to the band for RoCE.
fn roce_filter(netdev: u32, ethertype: u16, keys: Vec<TcU32Key>) -> Message {
    let mut selector = TcU32Selector::default();
    selector.flags = TcU32SelectorFlags::Terminal;
    selector.nkeys = keys.len() as u8;
    selector.keys = keys;
    let mut message = TcMessage::with_index(netdev as i32);
    message.header.parent = SORTER;
    // The upper half is the priority. With 0 there, the kernel picks one.
    message.header.info = ethertype.to_be().into();
    message.attributes = vec![
        TcAttribute::Kind(TcFilterU32::KIND.into()),
        TcAttribute::Options(vec![
            TcOption::U32(TcFilterU32Option::ClassId(ROCE_BAND)),
            TcOption::U32(TcFilterU32Option::Selector(selector)),
        ]),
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

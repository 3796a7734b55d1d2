// SPDX-License-Identifier: GPL-2.0

//! A netdev's offloads, by generic netlink.

use super::generic::Family;
use super::netlink::{nested, string};
use anyhow::Result;

// <linux/ethtool_netlink.h>
const MSG_FEATURES_SET: u8 = 12;
const A_FEATURES_HEADER: u16 = 1;
const A_FEATURES_WANTED: u16 = 3;
const A_HEADER_DEV_NAME: u16 = 2;
const A_BITSET_BITS: u16 = 3;
const A_BITSET_BITS_BIT: u16 = 1;
const A_BITSET_BIT_NAME: u16 = 2;

pub const SEGMENTATION: [&str; 6] = [
    "tx-generic-segmentation",
    "tx-udp-segmentation",
    "tx-tcp-segmentation",
    "tx-tcp6-segmentation",
    "tx-tcp-ecn-segmentation",
    "tx-tcp-mangleid-segmentation",
];
pub const CHECKSUM: &str = "tx-checksum-ip-generic";

pub fn turn_off(netdev: &str, features: &[&str]) -> Result<()> {
    // A bit that is named and has no value is cleared.
    let bit = |name: &&str| nested(A_BITSET_BITS_BIT, &[string(A_BITSET_BIT_NAME, name)]);
    let bits: Vec<_> = features.iter().map(bit).collect();
    let attributes = [
        nested(A_FEATURES_HEADER, &[string(A_HEADER_DEV_NAME, netdev)]),
        nested(A_FEATURES_WANTED, &[nested(A_BITSET_BITS, &bits)]),
    ];
    Family::open("ethtool")?.command(MSG_FEATURES_SET, &attributes)
}

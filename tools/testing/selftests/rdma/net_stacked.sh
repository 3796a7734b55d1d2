#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# shellcheck source-path=SCRIPTDIR
#
# Every GID works, whichever netdev above the device's own has its address.

source "$(dirname "$0")/lib.sh"

# Host b's device stays on veth_b; its addresses are on "upper".
talks_to_upper() {
	local from=$1 netns=${2:-b}

	ip_on a "addr add 10.0.7.1/24 dev $from" "addr add fd00:7::1/64 dev $from"
	[[ $from != veth_a ]] || defer ip_on a "addr del 10.0.7.1/24 dev veth_a" "addr del fd00:7::1/64 dev veth_a"
	ip_on "$netns" "link set upper up" "addr add 10.0.7.2/24 dev upper" "addr add fd00:7::2/64 dev upper"
	# The case before had these addresses on another MAC, which host a would trust for a minute.
	on a ip neigh flush dev "$from"
	reach a 10.0.7.2 fd00:7::2
	traffic "$(endpoint a 10.0.7.1)" "$netns:rxe_b:10.0.7.2"
	traffic "$netns:rxe_b:fd00:7::2" "$(endpoint a fd00:7::1)"
	pair cm 7174 rping -s -a 10.0.7.2 -V -C 3 -- rping -c -a 10.0.7.2 -V -C 3
}

add_upper() {
	ip_on b "link add $*"
	defer ip_on b "link del upper"
}

vlan() {
	ip_on a "link add link veth_a name vlan up type vlan id 7"
	defer ip_on a "link del vlan"
	add_upper link veth_b name upper type vlan id 7
	talks_to_upper vlan
}

above() {
	add_upper link veth_b name upper type "$@"
	# Else veth_b answers for the addresses above it, and takes their packets.
	on b sysctl -qw net.ipv4.conf.veth_b.arp_ignore=1
	talks_to_upper veth_a
}

master() {
	add_upper upper type "$@"
	ip_on b "link set veth_b down" "link set veth_b master upper" "link set veth_b up"
	defer ip_on b "link set veth_b nomaster" "link set veth_b up"
	talks_to_upper veth_a
}

container() {
	add_host box
	ip_on b "link add link veth_b name upper netns box type macvlan mode bridge"
	SERVER=box talks_to_upper veth_a box
	prints :4791 on box ss -Hlun
	ip_on box "link del upper"
	not prints :4791 on box ss -Hlun
}

two_hosts
test_case VLAN vlan
test_case macvlan above macvlan mode bridge
test_case ipvlan above ipvlan mode l2
test_case "macvlan in another namespace" container
test_case bridge master bridge
modprobe bonding max_bonds=0
test_case bond master bond mode active-backup

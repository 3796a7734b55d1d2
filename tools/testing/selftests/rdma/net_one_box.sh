#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# shellcheck source-path=SCRIPTDIR
#
# Both ends of a connection in one namespace.

source "$(dirname "$0")/lib.sh"

WRITES=(ib_write_bw -F -n 20 -s 8192)

# Hosts a and b are the same namespace.
one_box() {
	add_host box
	NETNS+=([a]=box [b]=box)
}

# writes SERVER-OPTIONS CLIENT-OPTIONS
writes() {
	# shellcheck disable=SC2086
	pair tcp 18515 "${WRITES[@]}" $1 -- "${WRITES[@]}" $2 127.0.0.1
}

# pings SERVER-ADDRESS [CLIENT-OPTION...]
pings() {
	pair cm 7174 rping -s -a "$1" -V -C 3 -- rping -c -a "$1" "${@:2}" -V -C 3
}

# The RDMA core of Linux 6.12 binds rdma_cm only to Ethernet netdevs. No header shows that.
has_rdma_cm() {
	[[ ${NETDEV[a]} != lo || ${SERIES:-} != 6.12 ]]
}

# one_device ADDRESS...: the device of host a works with every GID that it lists.
one_device() {
	local address index indices

	add_device a
	for address; do
		gid_index a "$address"
		! has_rdma_cm || pings "$address"
	done
	writes "-d ${DEV[a]}" "-d ${DEV[a]}"
	indices=$(on a ibv_devinfo -v -d "${DEV[a]}" | sed -nE 's/.*GID\[ *([0-9]+)\].*/\1/p')
	(($(wc -w <<<"$indices") >= $#))
	for index in $indices; do
		writes "-d ${DEV[a]} -x $index" "-d ${DEV[a]} -x $index"
	done
}

on_new_netdev() {
	one_box
	ip_on box "$@"
	add_addresses a nic 1
	one_device "${IP4[a]}" "${IP6[a]}"
}

# rdma_cm takes 127.0.0.1 and ::1 to mean no netdev at all, so lo gets other addresses too.
on_lo() {
	one_box
	add_addresses a lo 1 65536
	# The RDMA core derives GID 0 from the MAC, and cannot resolve it unless lo has it.
	ip_on box "addr add fe80::200:ff:fe00:0/64 dev lo"
	one_device "${IP4[a]}" "${IP6[a]}"
	has_rdma_cm || skip "verbs pass, but this RDMA core has no rdma_cm on lo"
}

link_local() {
	prints 'fe80::[0-9a-f:]+' on box ip -6 addr show dev "${NETDEV[$1]}" && echo "${BASH_REMATCH[0]}"
}

two_devices() {
	local from to

	add_addresses a nic_a 1
	add_addresses b nic_b 2
	add_device a
	add_device b

	traffic "$(endpoint a 6)" "$(endpoint b 6)"
	perftest_between 6
	from=$(wait_for link_local a) && to=$(wait_for link_local b)
	traffic "$(endpoint a "$from")" "$(endpoint b "$to")"
	pings "$to%nic_b" -a "$to%nic_a"
	# rdma_cm puts both ends on the device that has a global address.
	pings "${IP6[b]}"

	# Without these the RDMA core cannot resolve the other NIC's address.
	on box sysctl -qw net.ipv4.conf.nic_{a,b}.{accept_local=1,arp_ignore=1,rp_filter=0} \
		net.ipv4.conf.all.rp_filter=0
	traffic "$(endpoint a 4)" "$(endpoint b 4)"
	perftest_between 4
	pings "${IP4[b]}" -I "${IP4[a]}"
	counter_above b rcvd_trains 0
}

perftest_between() {
	writes "-d ${DEV[b]} -x $(gid_index b "$1")" "-d ${DEV[a]} -x $(gid_index a "$1")"
}

across_veth() {
	one_box
	ip_on box "link add nic_a type veth peer nic_b"
	two_devices
}

across_switch() {
	one_box
	add_switch bridge0
	plug box nic_a bridge0
	plug box nic_b bridge0
	two_devices
}

test_case "one device on a veth" on_new_netdev "link add nic type veth peer far" "link set far up"
test_case "one device on a dummy" on_new_netdev "link add nic type dummy"
test_case "one device on lo" on_lo
test_case "two devices on the ends of a veth" across_veth
test_case "two devices on one switch" across_switch

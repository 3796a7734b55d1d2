#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Host a has this driver and host b, in a second guest, the C driver. Each is
# requester and responder in turn.
#
# Slow: two emulated guests, and the C driver recovers slowly from loss
# Peer: c
# Timeout: 900

# shellcheck source=tools/testing/selftests/rdma/lib.sh
source "$(dirname "$0")/lib.sh"

# What each survives as requester when packets are lost. The C requester's
# fault is described in Documentation/known-problems.rst.
declare -A UNDER_LOSS=(
	[a]=all
	[b]="send,send_imm,write,write_imm,read,send_inv,cmp_swap,fetch_add"
)

# from REQUESTER RESPONDER 4|6 TRAFFIC-OPTION...
from() {
	local requester responder

	requester=$1:${DEV[$1]}:$(address "$1" "$3")
	responder=$2:${DEV[$2]}:$(address "$2" "$3")
	CLIENT=$1 SERVER=$2 pair tcp 18600 traffic --listen "$responder" -- \
		traffic "${@:4}" --connect "${IP4[$2]}" "$requester"
}

# Only RoCE packets are lost, one by one, after any GSO batch has been segmented.
lose_packets() {
	local host

	for host in a b; do
		on "$host" ethtool -K "${NETDEV[$host]}" gro off
		on "$host" nft "table inet loss { chain in { type filter hook prerouting priority 0;" \
			"udp dport 4791 numgen random mod 100 0 drop; }; }"
	done
}

every_type() {
	# A long timeout, so that a slow guest never makes the C driver resend.
	from "$@" --sizes 0,1,1023,1024,1025,70000 --count 120 --timeout 21
	from "$@" --type uc --depth 2
	from "$@" --type ud --count 20
}

under_loss() {
	from "$@" --ops "${UNDER_LOSS[$1]}" --count 400
}

by_rdma_cm() {
	CLIENT=$1 SERVER=$2 rping_pair "$3" -C 5 -S 5000
}

# in_every_way LABEL FUNCTION
in_every_way() {
	local version

	for version in 4 6; do
		test_case "ours asks C, IPv$version, $1" "$2" a b "$version"
		test_case "C asks ours, IPv$version, $1" "$2" b a "$version"
	done
}

used_gso() {
	expect_eq "whether GSO batches were sent" $(($(counter a sent_trains) > 0)) "$1"
}

for trains in 1 0; do
	load_driver "trains=$trains"
	two_hosts
	in_every_way "trains=$trains, rping" by_rdma_cm
	in_every_way "trains=$trains" every_type
	lose_packets
	in_every_way "trains=$trains, 1% loss" under_loss
	test_case "trains=$trains was obeyed" used_gso "$trains"
	run_deferred
done

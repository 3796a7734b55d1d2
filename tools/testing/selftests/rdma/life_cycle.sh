#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# However a device goes away, idle or under traffic, it does so promptly and
# leaves nothing behind.

# shellcheck source=tools/testing/selftests/rdma/lib.sh
source "$(dirname "$0")/lib.sh"

PROMPTLY=$((10 * SLOWDOWN))

is_gone() {
	[[ ! -e /sys/class/infiniband/$1 ]]
}

has_socket() {
	prints . on "$1" ss -Huln "sport = :4791"
}

start_traffic() {
	local type

	for type in rc ud; do
		traffic --count 0 --type "$type" "$RDMA_A" "$RDMA_B" &>"/tmp/$type.log" &
		TRAFFIC+=($!)
		defer kill_tree $!
		wait_for grep -q flowing "/tmp/$type.log"
	done
}

has_backlog() {
	prints 'backlog [1-9]' on "$1" tc -s qdisc show dev "${NETDEV[$1]}"
}

# From now on, packets stay in the queues of both hosts.
park_packets() {
	local host

	for host in a b; do
		on "$host" tc qdisc add dev "${NETDEV[$host]}" root netem delay 600s
	done
	wait_for has_backlog a
}

stop_traffic() {
	local pid

	for pid in "${TRAFFIC[@]}"; do
		kill_tree "$pid"
		wait "$pid" || true
	done
}

unpark_packets() {
	local host

	for host in a b; do
		on "$host" tc qdisc del dev "${NETDEV[$host]}" root 2>/dev/null || true
	done
}

delete_link() {
	on b timeout "$PROMPTLY" rdma link del "${DEV[b]}"
	is_gone "${DEV[b]}"
	not has_socket b
	has_socket a
	stop_traffic
	unpark_packets
	add_device b
	traffic "$RDMA_A" "$RDMA_B"
}

delete_netdev() {
	on b timeout "$PROMPTLY" ip link del "${NETDEV[b]}"
	for host in a b; do
		PATIENCE=$PROMPTLY wait_for is_gone "${DEV[$host]}"
		wait_for not has_socket "$host"
	done
}

# The programs run elsewhere, so that they do not keep the namespace alive.
delete_netns() {
	ip netns del b
	PATIENCE=$PROMPTLY wait_for is_gone "${DEV[b]}"
	PATIENCE=$PROMPTLY wait_for is_gone "${DEV[a]}"
}

unload() {
	timeout "$PROMPTLY" rmmod rdma_rxe
	for host in a b; do
		is_gone "${DEV[$host]}"
		not has_socket "$host"
	done
	stop_traffic
	unpark_packets
	load_driver
	add_device a
	add_device b
	traffic "$RDMA_A" "$RDMA_B"
}

kill_programs() {
	stop_traffic
	PATIENCE=$PROMPTLY wait_for not prints "type (RC|UD)" rdma resource show qp
	unpark_packets
	traffic "$RDMA_A" "$RDMA_B"
}

# scenario idle|busy|parked REMOVAL
scenario() {
	TRAFFIC=()
	two_hosts
	if [[ $2 == delete_netns ]]; then
		RDMA_B=:${RDMA_B#*:}
	fi
	case $1 in
	idle) traffic "$RDMA_A" "$RDMA_B" ;;
	busy) start_traffic ;;
	parked) start_traffic && park_packets ;;
	esac
	"$2"
}

for state in idle busy parked; do
	test_case "rdma link del, $state" scenario "$state" delete_link
	test_case "netdev removed, $state" scenario "$state" delete_netdev
	test_case "namespace removed, $state" scenario "$state" delete_netns
	test_case "rmmod, $state" scenario "$state" unload
done
test_case "programs killed, busy" scenario busy kill_programs
test_case "programs killed, parked" scenario parked kill_programs

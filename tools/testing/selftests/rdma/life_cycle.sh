#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# However a device goes away, idle or under traffic, it leaves nothing behind.

# shellcheck source=tools/testing/selftests/rdma/lib.sh
source "$(dirname "$0")/lib.sh"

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

stop_traffic() {
	local pid

	for pid in "${TRAFFIC[@]}"; do
		kill_tree "$pid"
		wait "$pid" || true
	done
}

delete_link() {
	on b timeout "$PATIENCE" rdma link del "${DEV[b]}"
	is_gone "${DEV[b]}"
	not has_socket b
	has_socket a
	stop_traffic
	add_device b
	traffic "$RDMA_A" "$RDMA_B"
}

delete_netdev() {
	on b timeout "$PATIENCE" ip link del "${NETDEV[b]}"
	for host in a b; do
		wait_for is_gone "${DEV[$host]}"
		wait_for not has_socket "$host"
	done
}

# The programs run elsewhere, so that they do not keep the namespace alive.
delete_netns() {
	ip netns del b
	wait_for is_gone "${DEV[b]}"
	wait_for is_gone "${DEV[a]}"
}

unload() {
	timeout "$PATIENCE" rmmod rdma_rxe
	for host in a b; do
		is_gone "${DEV[$host]}"
		not has_socket "$host"
	done
	stop_traffic
	load_driver
	add_device a
	add_device b
	traffic "$RDMA_A" "$RDMA_B"
}

kill_programs() {
	stop_traffic
	wait_for not prints "type (RC|UD)" rdma resource show qp
	traffic "$RDMA_A" "$RDMA_B"
}

# scenario idle|busy REMOVAL
scenario() {
	TRAFFIC=()
	two_hosts
	if [[ $2 == delete_netns ]]; then
		RDMA_B=:${RDMA_B#*:}
	fi
	if [[ $1 == busy ]]; then
		start_traffic
	else
		traffic "$RDMA_A" "$RDMA_B"
	fi
	"$2"
}

for state in idle busy; do
	test_case "rdma link del, $state" scenario "$state" delete_link
	test_case "netdev removed, $state" scenario "$state" delete_netdev
	test_case "namespace removed, $state" scenario "$state" delete_netns
	test_case "rmmod, $state" scenario "$state" unload
done
test_case "programs killed, busy" scenario busy kill_programs

#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# shellcheck source-path=SCRIPTDIR
#
# Any allocation may fail. The cases for verbs and the datapath are in allocation.c.
#
# Timeout: 400

source "$(dirname "$0")/../lib.sh"
source "$(dirname "$0")/../lib/faults.sh"
source "$(dirname "$0")/../lib/flow.sh"

# As sweep_driver in allocation.c, from the last allocation to the first.
link_is_added_whole_or_not_at_all() {
	local space=$((1 << 30)) refusals=0

	ip link add nic type dummy
	defer ip link del nic
	while ((space > 0)); do
		inject failslab "space=$space" times=1 probability=100
		rdma link add attempt type rxe netdev nic || ((++refusals))
		inject failslab probability=0
		space=$((space - $(<$DEBUGFS/failslab/space)))
		[[ ! -e /sys/class/infiniband/attempt ]] || rdma link del attempt
		[[ $(</proc/net/udp) != *:12B7\ * ]] || fail "port 4791 is still open"
	done
	echo "$refusals refusals"
	((refusals > 5))
}

# This must come first: pages for packets are kept once they have been had.
no_pages_for_packets() {
	inject fail_page_alloc ignore-gfp-wait=Y times=6 probability=100
	defer inject fail_page_alloc ignore-gfp-wait=N probability=0
	raises a send_no_memory traffic --ops write "$RDMA_A" "$RDMA_B"
}

# Reordering adds the allocations for out-of-order packets.
one_in_twenty() {
	on a tc qdisc add dev veth_a root netem delay 5ms reorder 20%
	defer on a tc qdisc del dev veth_a root
	start_flow "$RDMA_A" "$RDMA_B"
	inject failslab space=0 times=-1 probability=5
	defer inject failslab probability=0
	raises a send_no_memory expect_flow_to_go_on
}

# kmemleak reports its own failed allocations under a lock that the virtio console needs,
# to which lockdep objects. The log still gets every message.
dmesg --console-level crit
defer dmesg --console-level info
two_hosts
# Deep enough for the driver's own allocations, but not for all of the network stack's.
aim_at_driver 10
test_case "no pages for packets" no_pages_for_packets
test_program "two devices" allocation
test_program "one device" env "RDMA_B=$RDMA_A" allocation -t connection_loses_nothing \
	-t connection_on_paged_memory_loses_nothing -t datagram_to_its_sender_arrives_or_is_counted
aim_at_driver 32
test_case "one in twenty, in the network stack too" one_in_twenty
# Nor here for the hundreds that the RDMA core makes for sysfs.
aim_at_driver 7
test_case "rdma link add" link_is_added_whole_or_not_at_all

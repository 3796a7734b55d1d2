#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A QP's packets keep to one transmit queue of a netdev, since several would reorder them.

# shellcheck source=tools/testing/selftests/rdma/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=tools/testing/selftests/rdma/lib/flow.sh
source "$RDMA_LIB/flow.sh"

# Fewer packets than this are the neighbours' own.
FEW=50

# Host a has two transmit queues, and XPS gives each CPU one of them.
two_queue_hosts() {
	add_host a && add_host b &&
		ip_on a "link add veth_a numtxqueues 2 numrxqueues 2 type veth \
			peer veth_b numtxqueues 2 numrxqueues 2 netns b" &&
		add_addresses a veth_a 1 && add_addresses b veth_b 2 &&
		on a tc qdisc add dev veth_a root handle 1: mq &&
		on a sh -ec 'cd /sys/class/net/veth_a/queues; echo 1 >tx-0/xps_cpus; echo 2 >tx-1/xps_cpus' &&
		add_devices a b
}

# Prints how many queues have carried more than a few packets.
busy_queues() {
	on a tc -s class show dev veth_a | awk -v few="$FEW" '$1 == "Sent" && $4 > few { n++ } END { print n + 0 }'
}

# run_flow_on CPU
run_flow_on() {
	local pid packets

	for pid in "$FLOW" $(pgrep -P "$FLOW"); do
		taskset -acp "$1" "$pid" >/dev/null
	done
	packets=$(counter b rcvd_pkts)
	wait_for has_passed $((packets + 10 * FEW))
}

one_queue_for_a_qp() {
	(($(nproc) > 1)) || skip "it needs two CPUs"
	two_queue_hosts
	start_flow --ops write --sizes 100 "$RDMA_A" "$RDMA_B"
	run_flow_on 0
	run_flow_on 1
	expect_flow_to_go_on
	expect_eq "the queues in use" "$(busy_queues)" 1
}

test_case "with XPS" one_queue_for_a_qp

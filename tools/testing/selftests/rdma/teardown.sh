#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# shellcheck source-path=SCRIPTDIR
#
# Objects are taken away from under traffic. The cases are in teardown.c; life_cycle.sh
# does the same to whole devices.
#
# Core: its races need preemption
# Timeout: 600

source "$(dirname "$0")/lib.sh"
source "$(dirname "$0")/lib/flow.sh"

# under_load COMMAND...: a verified flow beside it keeps every CPU busy, and must not notice.
under_load() (
	forget_deferred
	trap run_deferred EXIT
	start_flow "$RDMA_A" "$RDMA_B"
	"$@"
	expect_flow_to_go_on
)

two_hosts
test_program "two devices" under_load teardown
test_program "one device" under_load env "RDMA_B=$RDMA_A" teardown
on a tc qdisc add dev veth_a root netem delay 10ms
on b tc qdisc add dev veth_b root netem delay 10ms
test_program "packets in a queue" under_load teardown

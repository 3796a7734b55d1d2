#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A thread that spins on an ATOMIC_WRITE flag never sees a torn value, nor a
# buffer older than the flag. verbs_errors.c has the unaligned case.
#
# Core: its races need preemption

# shellcheck source=tools/testing/selftests/rdma/lib.sh
source "$(dirname "$0")/lib.sh"

over_veth() {
	two_hosts
	handoff "$RDMA_A" "$RDMA_B" "$(scaled 5000)"
}

on_one_device() {
	two_hosts
	handoff "$RDMA_A" "$RDMA_A" "$(scaled 5000)"
}

with_loss() {
	bridged_hosts a b
	impair a loss 1%
	impair b loss 1%
	handoff "$RDMA_A" "$RDMA_B" "$(scaled 3000)"
	counter_above b out_of_seq_request 0
}

test_case "over veth" over_veth
test_case "on one device" on_one_device
test_case "with 1% loss" with_loss

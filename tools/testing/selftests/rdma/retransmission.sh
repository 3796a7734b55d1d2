#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Every operation takes effect exactly once on a link that loses, repeats and
# reorders packets.

# shellcheck source=tools/testing/selftests/rdma/lib.sh
source "$(dirname "$0")/lib.sh"

# through NETEM-OPTIONS COUNTER TRAFFIC-OPTION...: COUNTER proves that b noticed.
through() {
	local before netem

	read -ra netem <<<"$1"
	impair a "${netem[@]}"
	impair b "${netem[@]}"
	before=$(counter b "$2")
	traffic "${@:3}" "$RDMA_A" "$RDMA_B"
	wait_for counter_above b "$2" "$before"
}

# What survives must be whole, and the connection must carry on.
unreliable() {
	impair b loss 5%
	prints "messages=400 delivered=([0-9]+)" \
		traffic --type uc --lossy --sizes 1,5000 --count 400 "$RDMA_A" "$RDMA_B"
	((BASH_REMATCH[1] > 200 && BASH_REMATCH[1] < 400))
}

bridged_hosts a b
test_case "1% loss" through "loss 1%" out_of_seq_request --count 1500
test_case "5% loss" through "loss 5%" out_of_seq_request --count 300
test_case "atomics under 5% loss" through "loss 5%" duplicate_request \
	--ops fetch_add,cmp_swap,atomic_write --count 600
test_case "paged memory under 1% loss" through "loss 1%" out_of_seq_request --paged --count 900
test_case "10% duplicates" through "duplicate 10%" duplicate_request --count 600
test_case "reordering" through "delay 1ms reorder 10%" out_of_seq_request --count 600
test_case "UC under 5% loss" unreliable

# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Verified traffic that runs in the background while a test changes the network.

FLOW_LOG=/tmp/flow.log

has_ended() {
	! kill -0 "$FLOW" 2>/dev/null
}

has_begun() {
	grep -q flowing "$FLOW_LOG" || has_ended
}

# start_flow TRAFFIC-ARGUMENT...: returns once data has arrived.
start_flow() {
	: >"$FLOW_LOG"
	traffic --count 0 "$@" &>"$FLOW_LOG" &
	FLOW=$!
	defer cat "$FLOW_LOG"
	defer kill_tree "$FLOW"
	wait_for has_begun
	grep -q flowing "$FLOW_LOG"
}

has_passed() {
	has_ended || counter_above b rcvd_pkts "$1"
}

# The flow still reaches host b, and ends with every message intact.
expect_flow_to_go_on() {
	local packets

	packets=$(counter b rcvd_pkts)
	wait_for has_passed $((packets + 500))
	not has_ended
	kill -TERM "$FLOW"
	wait "$FLOW"
}

# expect_flow_to_fail REGEX: the kernel's log says why.
expect_flow_to_fail() {
	wait_for has_ended
	not wait "$FLOW"
	prints "$1" dmesg || fail "the log does not say: $1"
}

#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# shellcheck source-path=SCRIPTDIR
#
# Faults on demand in a kernel consumer: NVMe over Fabrics recovers from each.
#
# Slow: each recovery waits for a new connection

source "$(dirname "$0")/lib.sh"
source "$RDMA_LIB/nvme.sh"

RULES=/sys/kernel/debug/rdma_rxe/faults
DISK=/dev/ram0

# fault HOST RULE: until the case ends.
fault() {
	defer eval "echo clear >$RULES"
	echo "${DEV[$1]} $2" >"$RULES"
}

has_fired_once() {
	prints '^fired=1 ' cat "$RULES" || fail "the rule has not fired once: $(<"$RULES")"
}

connect() {
	nvme connect --transport rdma --traddr "${IP4[b]}" --trsvcid 4420 --nqn "$NQN" \
		--reconnect-delay 1
}

# The kernel consumer gets the errno, and can try again.
verb_fails() {
	fault a "create_qp process=kernel nth=2 errno=ENOBUFS"
	not connect
	has_fired_once
	connect
	nvme disconnect --nqn "$NQN"
}

# recovers HOST RULE REGEX: the data is right, and the kernel's log has gained REGEX.
recovers() {
	local before

	before=$(dmesg | grep -cE "$3") || true
	connect
	defer nvme disconnect --nqn "$NQN"
	wait_for find_nvme_disk
	head -c 2M /dev/urandom >/tmp/data
	fault "$1" "$2"
	dd if=/tmp/data of="$NVME_DISK" bs=64K oflag=direct status=none
	dd if="$DISK" bs=1M count=2 iflag=direct status=none | cmp /tmp/data
	has_fired_once
	(($(dmesg | grep -cE "$3") > before)) || fail "the log lacks: $3"
}

# This ends the listener, for the reason that kernel_users gives.
replace_device() {
	delete_device "$1" "${DEV[$1]}" && add_device "$1"
}

first_namespace_hosts
nvme_export rdma
defer replace_device b
test_case "a verb fails" verb_fails
test_case "a send fails" recovers a "send process=kernel opcode=SEND nth=7 status=REM_ACCESS_ERR" \
	"nvme.*remote access error"
test_case "a receive fails" recovers a "recv process=kernel nth=7 status=GENERAL_ERR" \
	"nvme.*general error"
test_case "a CQ fails" recovers a "event CQ_ERR after=1M" "nvme.*starting error recovery"
test_case "the link goes down for a while" recovers b "link-down after=1M for=50ms" \
	"fault: fired on QP"

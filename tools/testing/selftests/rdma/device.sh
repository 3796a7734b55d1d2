#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# What a device shows and accepts outside the verbs: sysfs, MADs and namespaces.
#
# Core: it shows the stock kernel's RDMA core

# shellcheck source=tools/testing/selftests/rdma/lib.sh
source "$(dirname "$0")/lib.sh"

SYSFS=/sys/class/infiniband/rxe_a
# Scripts that were written for the C driver read these.
C_COUNTERS=(
	sent_pkts rcvd_pkts duplicate_request out_of_seq_request rcvd_rnr_err send_rnr_err
	rcvd_seq_err ack_deferred retry_exceeded_err retry_rnr_exceeded_err completer_retry_err
	send_err link_downed rdma_sends rdma_recvs sent_bytes rcvd_bytes
)

files() {
	expect_eq parent "$(<"$SYSFS/parent")" "${NETDEV[a]}"
	expect_eq "the link layer" "$(<"$SYSFS/ports/1/link_layer")" Ethernet
	expect_eq "the state" "$(<"$SYSFS/ports/1/state")" "4: ACTIVE"
	expect_eq "the GID type" "$(<"$SYSFS/ports/1/gid_attrs/types/0")" "RoCE v2"
	expect_eq "the P_Key" "$(<"$SYSFS/ports/1/pkeys/0")" 0xffff
	prints "Gb/sec" cat "$SYSFS/ports/1/rate"
	[[ $(<"$SYSFS/node_guid") != $(<"${SYSFS%a}b/node_guid") ]]
}

counter_names() {
	local name

	for name in "${C_COUNTERS[@]}"; do
		prints '^[0-9]+$' cat "$SYSFS/ports/1/hw_counters/$name"
	done
}

counter_values() {
	traffic --ops send --sizes 10000 --count 10 "$RDMA_A" "$RDMA_B"
	wait_for counter_above a sent_bytes 100000
	wait_for counter_above b rcvd_bytes 100000
	wait_for counter_above a sent_pkts 99
	wait_for counter_above b rcvd_pkts 99
	expect_eq rdma_sends "$(counter a rdma_sends)" 10
	expect_eq rdma_recvs "$(counter b rdma_recvs)" 10
}

# The RDMA core fills these files by asking the performance-management agent.
performance_agent() {
	local folder=$SYSFS/ports/1/counters

	traffic "$RDMA_A" "$RDMA_B"
	expect_eq port_xmit_packets "$(<"$folder/port_xmit_packets")" "$(counter a sent_pkts)"
	expect_eq port_rcv_packets "$(<"$folder/port_rcv_packets")" "$(counter a rcvd_pkts)"
	expect_eq port_xmit_data "$(<"$folder/port_xmit_data")" $(($(counter a sent_bytes) / 4))
	expect_eq port_rcv_data "$(<"$folder/port_rcv_data")" $(($(counter a rcvd_bytes) / 4))
	expect_eq link_downed "$(<"$folder/link_downed")" "$(counter a link_downed)"
}

modify_device() {
	echo -n "a name of my own" >"$SYSFS/node_desc"
	expect_eq node_desc "$(<"$SYSFS/node_desc")" "a name of my own"
}

# The SRP target announces itself in the capabilities of every port.
modify_port() {
	local device_management=$((1 << 19)) file=$SYSFS/ports/1/cap_mask before

	before=$(<"$file")
	needs ib_srpt
	expect_eq "the capabilities" $(($(<"$file"))) $((before | device_management))
	rmmod ib_srpt
	expect_eq "the capabilities" "$(<"$file")" "$before"
}

exclusive_mode() {
	needs_core DEVICE_NAMESPACE "this RDMA core makes every device in the first namespace"
	# The mode changes only once earlier namespaces are quite gone.
	wait_for rdma system set netns exclusive
	defer wait_for rdma system set netns shared
	two_hosts
	expect_eq "what a sees" "$(on a ls /sys/class/infiniband)" "${DEV[a]}"
	expect_eq "what the first namespace sees" "$(rdma link show)" ""
	rping_pair 4 -C 3
	pingpong 6 ibv_rc_pingpong -c -n 10
}

# numbers_after_loading [PARAMETER=VALUE]
numbers_after_loading() {
	load_driver "$@"
	rdma link add rxe_a type rxe netdev veth_a
	rdma link add rxe_b type rxe netdev veth_b
	numbers | xargs
}

qp_numbers_and_keys() {
	local first qp_a key_a qp_b key_b

	first_namespace_hosts
	ip_on init "link set veth_a address 02:00:00:00:00:01" "link set veth_b address 02:00:00:00:00:02"
	defer load_driver
	first=$(numbers_after_loading repeatable_keys=1)
	read -r qp_a key_a qp_b key_b <<<"$first"
	expect_eq "the first QPs" "$qp_a $qp_b" "17 1017"
	((key_a != key_b))
	expect_eq "the next run's numbers" "$(numbers_after_loading repeatable_keys=1)" "$first"
	[[ $(numbers_after_loading) != "$(numbers_after_loading)" ]]
}

test_case "QP numbers and keys" qp_numbers_and_keys
test_case "exclusive namespace mode" exclusive_mode
two_hosts
test_case "sysfs files" files
test_case "the C driver's counter names" counter_names
test_case "counters count" counter_values
test_case "performance-management agent" performance_agent
test_case modify_device modify_device
test_case modify_port modify_port

#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# shellcheck source-path=SCRIPTDIR
#
# Faults on demand. Most cases are in fault_actions.c and fault_examples.c.

source "$(dirname "$0")/lib.sh"

RULES=/sys/kernel/debug/rdma_rxe/faults

# put LINE...: in one write.
put() {
	printf '%s\n' "$@" >/tmp/rules
	dd if=/tmp/rules of="$RULES" bs=64K status=none
}

# is_refused ERROR REASON LINE...
is_refused() {
	not put "${@:3}" 2>/tmp/error
	grep -q "$1" /tmp/error || fail "the error is: $(</tmp/error)"
	prints "fault: refused: $2" dmesg || fail "the log lacks: $2"
}

listing() {
	defer put clear
	expect_eq "the file's mode" "$(stat -c '%a %U' "$RULES")" "600 root"
	not setpriv --reuid 65534 --regid 65534 --clear-groups tee "$RULES" <<<"${DEV[a]} drop"
	put "# comment" "" " ${DEV[b]^^} Drop nth = 5" "${DEV[a]} ibv_reg_mr after=4 KiB"
	expect_eq "the list" "$(<"$RULES")" "fired=0 matched=0 ${DEV[a]} reg_mr after=4K errno=ENOMEM
fired=0 matched=0 ${DEV[b]^^} drop nth=5"
	put CLEAR
	expect_eq "the list" "$(<"$RULES")" ""
}

bad_input() {
	local rules

	defer put clear
	is_refused Invalid "'nht' is not a setting: process" "${DEV[a]} drop" "${DEV[a]} drop nht=5"
	is_refused Invalid "'5m' could be a size or a time; say 5M or 5min" "${DEV[a]} drop after=5m"
	is_refused Invalid "'nowhere' is not a device" "nowhere drop"
	is_refused Invalid "it is not UTF-8" $'\xff'
	is_refused "too long" "a write may have" "$(printf %20000s clear)"
	expect_eq "the list" "$(<"$RULES")" ""
	mapfile -t rules < <(seq -f "${DEV[a]} drop nth=%g" 64)
	put "${rules[@]}"
	is_refused "No space" "a device holds at most 64" "${DEV[a]} drop"
	expect_eq "the number of rules" "$(wc -l <"$RULES")" 64
}

# Its timer is running, too.
rules_go_with_their_device() {
	ip link add spare type veth peer spare_peer
	defer ip link del spare
	rdma link add spare type rxe netdev spare
	put "spare link-down for=1h" "spare event CQ_ERR"
	rdma link del spare
	rdma link add spare type rxe netdev spare
	defer rdma link del spare
	expect_eq "the list" "$(<"$RULES")" ""
}

management_datagrams() {
	defer put clear
	put "${DEV[a]} drop process=kernel" "${DEV[a]} create_ah" "${DEV[a]} repeat qp=1 nth=1"
	rping_pair 4 -C 3
	prints "^fired=0 matched=0 .*fired=0 matched=0 .*fired=1 " cat "$RULES" || fail "$(<"$RULES")"
	prints "${DEV[a]}: fault: fired on QP 1: ${DEV[a]} repeat qp=1 nth=1" dmesg
}

# The receiver checks the ICRC, so it is the packet on the wire that is wrong.
a_real_program() {
	defer put clear
	put "${DEV[a]} corrupt dir=out every=10"
	raises b rcvd_bad_icrc pingpong 4 ibv_rc_pingpong -c -n 20
	put clear "${DEV[a]} send nth=7 status=REM_ACCESS_ERR"
	not pingpong 4 ibv_rc_pingpong -n 20 -e
	grep "remote access error" "$CLIENT_LOG"
	prints "${DEV[b]}: RC QP [0-9]+ \(peer [^)]*\) failed: refused the peer's WriteFirst" dmesg
}

# What an injected fault does is no mistake of the program's.
in_strict_mode() {
	local host

	for host in a b; do
		strict "$host" on
		defer strict "$host" off
	done
	fault_actions -t the_peer_refuses_any_request -t events_that_fail_a_qp \
		-t a_connection_survives_each_fate -t cq_error_fails_all_qps_of_the_cq \
		-t every_send_status -t every_receive_status
	for host in a b; do
		not on "$host" grep ' [1-9]' "/sys/class/infiniband/${DEV[$host]}/strict"
	done
}

strict() {
	echo "$2" | on "$1" tee "/sys/class/infiniband/${DEV[$1]}/strict"
}

# The rules' timer is running, too.
unload() {
	put "${DEV[a]} link-down for=1h" "${DEV[b]} event CQ_ERR after=1h"
	not rmmod rdma_rxe 3<"$RULES"
	unload_driver
	not test -e "$RULES"
	load_driver
	expect_eq "the list" "$(<"$RULES")" ""
}

two_hosts
test_case "rules are listed and cleared" listing
test_case "bad input is refused" bad_input
test_case "rules go with their device" rules_go_with_their_device
test_case "management datagrams count only for QP 1" management_datagrams
test_case "ibv_rc_pingpong" a_real_program
test_case "strict mode reports none of it" in_strict_mode
test_program "the same in 20 runs" fault_examples
test_program "two devices" fault_actions
test_program "one device" env "RDMA_A=$RDMA_B" fault_actions
test_case "the module goes with its rules, but not while their file is open" unload

#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# shellcheck source-path=SCRIPTDIR
#
# What is on the wire: ICRCs, trains, bad packets and full queues.

source "$(dirname "$0")/lib.sh"
source "$(dirname "$0")/lib/changes.sh"
source "$(dirname "$0")/lib/flow.sh"

WIRE=$(dirname "$0")/wire.py

in_both_families() {
	traffic "$@" "$(endpoint a 4)" "$(endpoint b 4)"
	traffic "$@" "$(endpoint a 6)" "$(endpoint b 6)"
}

# offload HOST FEATURE on|off: until the case ends.
offload() {
	local before=on

	[[ $3 == off ]] || before=off
	on "$1" ethtool -K "${NETDEV[$1]}" "$2" "$3" >/dev/null
	defer on "$1" ethtool -K "${NETDEV[$1]}" "$2" "$before"
}

# Without checksum offload, the stack cuts trains up as a NIC would.
captured_packets() {
	local capture=/tmp/roce.pcap tcpdump

	offload a tx off
	offload b tx off
	ip netns exec b tcpdump -Z root --immediate-mode -s 1500 -i veth_b -w "$capture" \
		udp port 4791 2>/tmp/tcpdump.log &
	tcpdump=$!
	defer kill_tree "$tcpdump"
	wait_for grep -q listening /tmp/tcpdump.log
	in_both_families --sizes 3,4097 --ops send_imm,write,read,cmp_swap,atomic_write
	in_both_families --type ud --sizes 5
	kill -INT "$tcpdump"
	wait "$tcpdump"
	prints '^(ipv[46]_[a-z]+=[1-9][0-9]* ?){4}$' "$WIRE" check "$capture" ||
		fail "a packet is wrong, or a kind is missing"
	echo "${BASH_REMATCH[0]}"
}

whole_trains() {
	local family

	for family in 4 6; do
		raises b rcvd_trains raises a sent_trains \
			traffic --ops write --sizes 200000 "$(endpoint a $family)" "$(endpoint b $family)"
	done
}

# A tap on the receiver holds a clone of every train.
tapped_trains() {
	spawn b tcpdump -Z root -s 64 -i veth_b -w /dev/null 2>/tmp/tcpdump.log
	wait_for grep -q listening /tmp/tcpdump.log
	whole_trains
}

merged_trains() {
	offload a tx off
	offload b gro on
	whole_trains
}

# A peer that takes only packets without a UDP checksum loses every train.
falls_back() {
	on b nft 'table inet picky { chain in { type filter hook input priority 0;
		udp dport 4791 udp checksum != 0 drop; }; }'
	defer on b nft delete table inet picky
	raises a train_fallbacks traffic --ops write --sizes 50000 --count 16 "$(endpoint a 4)" "$(endpoint b 4)"
	raises b train_fallbacks traffic --ops read --sizes 50000 --count 16 "$(endpoint a 4)" "$(endpoint b 4)"
}

short_queue() {
	on a tc qdisc add dev veth_a root tbf rate 20mbit burst 4kb limit 6kb
	defer on a tc qdisc del dev veth_a root
	raises a send_queue_full traffic --ops write,send --sizes 1000,30000 --count 64 "$(endpoint a 4)" "$(endpoint b 4)"
}

start_forger() {
	local mac

	mac=$(on b cat /sys/class/net/veth_b/address)
	coproc FORGER { on a "$WIRE" forge veth_a "$mac"; }
	defer kill_tree "$FORGER_PID"
}

is_at() {
	[[ $(counter b "$1") == "$2" ]]
}

# forge NAME COUNTER=INCREASE...: the counters of host b are awaited in order.
forge() {
	local expected=() item

	for item in "${@:2}"; do
		expected+=("${item%=*} $(($(counter b "${item%=*}") + ${item#*=}))")
	done
	echo "$1" >&"${FORGER[1]}"
	read -r -u "${FORGER[0]}"
	for item in "${expected[@]}"; do
		wait_for is_at "${item% *}" "${item#* }"
	done
}

bad_packets() {
	ip_on b "addr add 10.0.9.9/32 dev lo"
	start_forger
	forge good rcvd_pkts=4 rcvd_bad_icrc=0 rcvd_malformed=0
	forge corrupt rcvd_bad_icrc=4 rcvd_malformed=0
	forge malformed rcvd_malformed=9 rcvd_bad_icrc=0
	forge stray rcvd_unknown_gid=1

	# Receive offload holds packets back for a second, and so merges them all.
	offload a tso off
	offload b gro on
	on b sh -c 'echo 1000000000 >/sys/class/net/veth_b/gro_flush_timeout'
	defer on b sh -c 'echo 0 >/sys/class/net/veth_b/gro_flush_timeout'
	forge stepping_ids rcvd_pkts=6 rcvd_bad_icrc=0
	raises b rcvd_trains forge equal_ids rcvd_pkts=6 rcvd_bad_icrc=0
}

without_trains() {
	load_driver trains=0
	two_hosts
	in_both_families
	expect_eq sent_trains "$(counter a sent_trains)" 0
}

two_hosts
test_case "scapy agrees with every ICRC and checksum" captured_packets
test_case "trains arrive whole" whole_trains
test_case "trains arrive whole past a packet capture" tapped_trains
test_case "receive offload puts trains together again" merged_trains
test_case "no packet so far had a bad ICRC" is_at rcvd_bad_icrc 0
test_case "a QP whose trains are lost sends single packets" falls_back
test_case "a short queue on the sender loses nothing" short_queue
test_case "bad packets are counted and dropped" bad_packets
test_case "traffic goes on after them" in_both_families
run_deferred
test_case "trains=0" without_trains

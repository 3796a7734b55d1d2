#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# shellcheck source-path=SCRIPTDIR
#
# A path that stops working ends its QP with the reason, and holds up nothing.

source "$(dirname "$0")/lib.sh"
source "$(dirname "$0")/lib/flow.sh"

# Only host a's packets need the path that a case breaks.
start_writes() {
	start_flow --ops write --retry 2 "$(endpoint a "$1")" "$(endpoint b "${2:-$1}")" "${@:3}"
}

# breaks 4|6 COUNTER REASON COMMAND...
breaks() {
	start_writes "$1"
	raises a "$2" break_and_fail "${@:3}"
}

break_and_fail() {
	"${@:2}"
	expect_flow_to_fail "$1"
}

remove_source() {
	local address=${IP4[a]}/24

	[[ $1 == 4 ]] || address=${IP6[a]}/64
	ip_on a "addr del $address dev veth_a"
	defer route_through 1
	defer ip_on a "addr add $address dev veth_a"
}

remove_routes() {
	ip_on a "route del 10.0.1.0/24" "route del fd00:1::/64"
	defer route_through 1
}

cut_cable() {
	ip_on switch "link set port_$1 down"
	defer wait_for is_ready a
	defer ip_on switch "link set port_$1 up"
}

filter_output() {
	on a nft 'table inet wall { chain out { type filter hook output priority 0; udp dport 4791 drop; }; }'
	defer on a nft delete table inet wall
}

# too_narrow 4|6 HOST NETDEV NEEDED: the router's MTU is learnt by ICMP.
too_narrow() {
	ip_on a "link set veth_a mtu 4400"
	ip_on b "link set veth_b mtu 4400"
	ip_on switch "link set port_"{veth_a,veth_b,left_1,right_1}" mtu 4400"
	ip_on router1 "link set "{left_1,right_1}" mtu 4400"
	defer ip_on a "route flush cache"
	defer on a ip -6 route flush cache
	start_writes "$1" "$1" --mtu 4096 --sizes 4096
	raises a send_too_big break_and_fail "path MTU 1400 is too small for a packet of $4 bytes" \
		ip_on "$2" "link set $3 mtu 1400"
}

add_vlan() {
	ip_on "$1" "link add link veth_$1 name vlan up type vlan id 7" \
		"addr add 10.0.7.$2/24 dev vlan" "addr add fd00:7::$2/64 dev vlan"
}

# The QPs are idle when the netdev goes, so only the notifier can drop their routes.
deletes_netdev() {
	add_vlan a 1
	add_vlan b 2
	defer ip_on b "link del vlan"
	start_writes "${1}1" "${1}2"
	kill -STOP "$FLOW"
	raises a path_route_flushes on a timeout "$PATIENCE" ip link del vlan
	kill -CONT "$FLOW"
	expect_flow_to_fail "the netdev of the source GID is gone"
}

routed_hosts
for family in 4 6; do
	router=10.0.0.251
	[[ $family == 4 ]] || router=fd00::251
	test_case "the source address goes, IPv$family" breaks "$family" send_bad_source \
		"source address $(address a "$family") is not on any interface" remove_source "$family"
	test_case "the route goes, IPv$family" breaks "$family" send_no_route \
		"no route to $(address b "$family")" remove_routes
	test_case "the router goes, IPv$family" breaks "$family" path_solicits \
		"next hop $router on veth_a is not answering" cut_cable left_1
done
test_case "our firewall closes" breaks 4 send_filtered "firewall drops packets" filter_output
test_case "the carrier goes" breaks 4 send_link_down "link veth_a is down" cut_cable veth_a
test_case "our MTU shrinks, IPv4" too_narrow 4 a veth_a 4156
test_case "our MTU shrinks, IPv6" too_narrow 6 a veth_a 4176
test_case "the router's MTU shrinks, IPv4" too_narrow 4 router1 right_1 4156
test_case "the router's MTU shrinks, IPv6" too_narrow 6 router1 right_1 4176
run_deferred

two_hosts
test_case "a cached IPv4 route does not hold its netdev" deletes_netdev 10.0.7.
test_case "a cached IPv6 route does not hold its netdev" deletes_netdev fd00:7::

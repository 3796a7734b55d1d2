#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# shellcheck source-path=SCRIPTDIR
#
# Connections and address handles follow a network that changes under traffic.
# Timeout: 600

source "$(dirname "$0")/lib.sh"
source "$(dirname "$0")/lib/changes.sh"
source "$(dirname "$0")/lib/flow.sh"

change_and_go_on() {
	"$1"
	expect_flow_to_go_on
}

# survives 4|6 CHANGE HOST COUNTER [TRAFFIC-OPTION...]: the counter shows how.
survives() {
	start_flow --timeout 14 --retry 7 "${@:5}" "$(endpoint a "$1")" "$(endpoint b "$1")"
	raises "$3" "$4" change_and_go_on "$2"
}

# in_both_families NAME CHANGE HOST COUNTER [TRAFFIC-OPTION...]
in_both_families() {
	test_case "$1, IPv4" survives 4 "${@:2}"
	test_case "$1, IPv6" survives 6 "${@:2}"
}

# Only the driver can now notice in time that a neighbour has moved.
trust_neighbours_for_an_hour() {
	on a sysctl -qw net.ipv{4,6}.neigh.veth_a.{base_reachable_time_ms=3600000,delay_first_probe_time=3600}
}

switched_hosts a b
trust_neighbours_for_an_hour
in_both_families "the peer announces a new MAC" change_peer_mac_announced a path_mac_changes
in_both_families "the peer's MAC changes silently" change_peer_mac_silently a path_mac_changes
in_both_families "a peer that never asks changes its MAC" change_mute_peer_mac a path_solicits
in_both_families "our MAC changes" change_own_mac_silently b path_mac_changes
in_both_families "our MAC changes, and the peer never asks" change_own_mac_before_mute_peer \
	a path_route_flushes
in_both_families "datagrams follow a silent change of MAC" change_mute_peer_mac a path_solicits \
	--type ud --lossy
in_both_families "our carrier flaps" flap_own_carrier a link_downed
in_both_families "the peer's link flaps" flap_peer_link b link_downed
in_both_families "the MTU changes and still fits" change_mtu a path_route_flushes
run_deferred

routed_hosts
trust_neighbours_for_an_hour
in_both_families "the router announces a new MAC" change_router_mac_announced a path_mac_changes
in_both_families "the router's MAC changes silently" change_router_mac_silently a path_mac_changes
in_both_families "a router that never asks changes its MAC" change_mute_router_mac a path_solicits
in_both_families "the gateway changes" change_gateway a path_next_hop_changes
in_both_families "datagrams follow the gateway" change_gateway a path_next_hop_changes --type ud --lossy
in_both_families "the route moves to another netdev" change_route_netdev a path_next_hop_changes
run_deferred

bonded_hosts
in_both_families "a bond fails over" fail_bond_over b path_route_flushes
run_deferred

bonded_hosts member_1
test_case "a bond fails over, away from the device's netdev" \
	survives 4 fail_bond_over b path_route_flushes

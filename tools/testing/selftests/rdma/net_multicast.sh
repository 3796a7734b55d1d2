#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# shellcheck source-path=SCRIPTDIR
#
# Groups are joined and left by IGMP and MLD, as a snooping switch needs.

source "$(dirname "$0")/lib.sh"

# The switch sends a group only to the ports that have reported it.
snoop() {
	ip_on switch "link set bridge0 type bridge mcast_query_response_interval 10" \
		"link set bridge0 type bridge mcast_querier 1" \
		"link set port_veth_"{a,b}" type bridge_slave mcast_flood off fastleave on"
}

is_forwarded() {
	prints "grp $1 " on switch bridge mdb show
}

# joins_and_leaves GROUP SENDER MEMBER
joins_and_leaves() {
	not is_forwarded "$1"
	group_member "$@"
	not prints "$1" on b ip maddr show
	wait_for not is_forwarded "$1"
}

on_macvlan() {
	ip_on b "link add link veth_b name upper up type macvlan mode bridge" \
		"addr add 10.0.0.7/24 dev upper"
	defer ip_on b "link del upper"
	joins_and_leaves 239.1.2.4 "$(endpoint a 4)" "$(endpoint b 10.0.0.7)"
}

switched_hosts a b
snoop
test_case IGMP joins_and_leaves 239.1.2.3 "$(endpoint a 4)" "$(endpoint b 4)"
test_case MLD joins_and_leaves ff0e::1:2:3 "$(endpoint a 6)" "$(endpoint b 6)"
test_case "a member with a GID on a macvlan" on_macvlan

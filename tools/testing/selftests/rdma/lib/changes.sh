# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Changes to a network that a connection must survive. Each leaves its network
# working, so that the next one can follow it.

# new_mac HOST NETDEV silently|announced
new_mac() {
	local notify=0 mac

	[[ $3 == silently ]] || notify=1
	printf -v mac '02:fe:%02x:%02x:%02x:%02x' $((SRANDOM % 256)) $((SRANDOM % 256)) \
		$((SRANDOM % 256)) $((SRANDOM % 256))
	on "$1" sysctl -qw "net.ipv4.conf.$2.arp_notify=$notify" "net.ipv6.conf.$2.ndisc_notify=$notify" &&
		ip_on "$1" "link set $2 address $mac"
}

# never_asks HOST: until the case ends, it sends no ARP request or solicitation.
never_asks() {
	on "$1" nft 'table arp mute { chain out { type filter hook output priority 0;
			arp operation request drop; }; };
		table ip6 mute { chain out { type filter hook output priority 0;
			icmpv6 type nd-neighbor-solicit drop; }; }' &&
		defer on "$1" nft 'delete table arp mute; delete table ip6 mute'
}

# flap HOST NETDEV: down for about a third of a second, well within seven retries.
flap() {
	on "$1" bash -c "$(declare -f flap_commands); flap_commands $2 | ip -batch -"
}

# No program starts while the link is down: in a busy guest that can take seconds.
flap_commands() {
	local flags=1 never

	exec {never}<> <(:)
	echo "link set $1 down"
	while ((flags & 1)); do
		read -rt 0.01 -u "$never"
		read -r flags <"/sys/class/net/$1/flags"
	done
	read -rt 0.3 -u "$never"
	echo "link set $1 up"
}

# For switched_hosts
change_peer_mac_silently() { new_mac b veth_b silently; }
change_peer_mac_announced() { new_mac b veth_b announced; }
change_own_mac_silently() { new_mac a veth_a silently; }
change_mute_peer_mac() { never_asks b && new_mac b veth_b silently; }
change_own_mac_before_mute_peer() { never_asks b && new_mac a veth_a silently; }
flap_own_carrier() { flap switch port_veth_a; }
flap_peer_link() { flap b veth_b; }
change_mtu() { ip_on a "link set veth_a mtu 1300" "link set veth_a mtu 1500"; }

# For routed_hosts
change_router_mac_silently() { new_mac router1 left_1 silently; }
change_router_mac_announced() { new_mac router1 left_1 announced; }
change_mute_router_mac() { never_asks router1 && new_mac router1 left_1 silently; }

# Until the case ends, only router2 forwards.
change_gateway() {
	route_through 2 && defer route_through 1 &&
		on router1 nft 'table inet stop { chain on { type filter hook forward priority 0; policy drop; }; }' &&
		defer on router1 nft delete table inet stop
}

# Until the case ends, host a reaches its router by a second netdev.
change_route_netdev() {
	plug a spare left && defer ip_on a "link del spare" &&
		ip_on a "link set spare up" "addr add 10.0.0.9/24 dev spare metric 500" \
			"addr add fd00::9/64 dev spare metric 500" &&
		route_through 1 spare && defer route_through 1
}

# For bonded_hosts: cuts the active member's cable until the case ends.
fail_bond_over() {
	local active

	active=$(on b cat /sys/class/net/bond0/bonding/active_slave) &&
		ip_on switch "link set port_$active down" && defer ip_on switch "link set port_$active up"
}

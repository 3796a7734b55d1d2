# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2034,SC2154
#
# Networks between hosts a and b, and changes that a connection must survive.
# A change leaves its network working, so that the next one can follow it.

# endpoint HOST 4|6|ADDRESS: as `traffic` takes it.
endpoint() {
	local address=$2

	[[ $address != [46] ]] || address=$(address "$1" "$2")
	echo "${NETNS[$1]-$1}:${DEV[$1]}:$address"
}

# add_switch BRIDGE...: bridges in the host "switch".
add_switch() {
	local bridge

	add_host switch || return
	for bridge; do
		ip_on switch "link add name $bridge up type bridge" || return
	done
}

# plug HOST NETDEV BRIDGE: a new netdev, whose other end is port_NETDEV.
plug() {
	ip_on switch "link add port_$2 up master $3 type veth peer $2 netns $1"
}

# Hosts a and b on bridge0.
switched_hosts() {
	add_switch bridge0 && add_host a && add_host b &&
		plug a veth_a bridge0 && plug b veth_b bridge0 &&
		add_addresses a veth_a 1 && add_addresses b veth_b 2 &&
		on b sysctl -qw net.ipv6.conf.all.keep_addr_on_down=1 &&
		add_devices
}

# Host a (10.0.0.1, fd00::1) and host b (10.0.1.2, fd00:1::2), with router1 and
# router2 between them. Router N is .25N and ::25N on left_N and right_N.
routed_hosts() {
	local n

	add_switch left right && add_host a && add_host b &&
		plug a veth_a left && plug b veth_b right && add_addresses a veth_a 1 || return
	NETDEV[b]=veth_b IP4[b]=10.0.1.2 IP6[b]=fd00:1::2
	ip_on b "link set veth_b up" "addr add ${IP4[b]}/24 dev veth_b" \
		"addr add ${IP6[b]}/64 dev veth_b nodad" || return
	for n in 1 2; do
		add_host "router$n" && plug "router$n" "left_$n" left && plug "router$n" "right_$n" right &&
			ip_on "router$n" "link set left_$n up" "link set right_$n up" \
				"addr add 10.0.0.25$n/24 dev left_$n" "addr add fd00::25$n/64 dev left_$n" \
				"addr add 10.0.1.25$n/24 dev right_$n" "addr add fd00:1::25$n/64 dev right_$n" &&
			on "router$n" sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1 || return
	done
	route_through 1 && add_devices
}

# route_through N [NETDEV]: both hosts use router N, host a by that netdev.
route_through() {
	ip_on a "route replace 10.0.1.0/24 via 10.0.0.25$1 dev ${2:-veth_a}" \
		"route replace fd00:1::/64 via fd00::25$1 dev ${2:-veth_a}" &&
		ip_on b "route replace 10.0.0.0/24 via 10.0.1.25$1" \
			"route replace fd00::/64 via fd00:1::25$1"
}

# bonded_hosts [NETDEV]: host b has an active-backup bond0 of member_1 and
# member_2. Its RDMA device is on NETDEV, by default the bond.
# shellcheck disable=SC2120
bonded_hosts() {
	modprobe bonding max_bonds=0 && add_switch bridge0 && add_host a && add_host b &&
		plug a veth_a bridge0 && plug b member_1 bridge0 && plug b member_2 bridge0 &&
		ip_on b "link add bond0 type bond mode active-backup miimon 50" \
			"link set member_1 master bond0" "link set member_2 master bond0" &&
		add_addresses a veth_a 1 && add_addresses b bond0 2 || return
	NETDEV[b]=${1:-bond0}
	add_devices
}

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

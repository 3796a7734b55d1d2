# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Hosts and the networks between them. A host is a network namespace; "init" is
# the first one. What a function here makes, it defers the removal of.

# Each host's RDMA device, netdev, addresses and namespace.
declare -gA DEV=() NETDEV=() IP4=() IP6=() NETNS=([init]='')
# Hosts a and b as C programs take them: NETNS:DEVICE:ADDRESS.
: "${RDMA_A:=}" "${RDMA_B:=}"
# The link type of new devices.
: "${LINK_TYPE:=rxe}"

is_remote() {
	[[ $PEER && $1 == b ]]
}

# in_guest_of HOST COMMAND...: runs COMMAND in that guest's first namespace.
in_guest_of() {
	if is_remote "$1"; then on_peer "${@:2}"; else "${@:2}"; fi
}

# on HOST PROGRAM...
on() {
	local netns=${NETNS[$1]-$1}

	in_guest_of "$1" ${netns:+ip netns exec "$netns"} "${@:2}"
}

# ip_on HOST COMMAND...: runs several ip commands for the price of one.
ip_on() {
	local netns=${NETNS[$1]-$1}

	in_guest_of "$1" ip_batch "$netns" "${@:2}"
}

ip_batch() {
	printf '%s\n' "${@:2}" | ip ${1:+-n "$1"} -batch -
}

# add_host HOST: an empty namespace whose IPv6 addresses are usable at once.
add_host() {
	NETNS[$1]=$1
	in_guest_of "$1" ip netns add "$1" || return
	defer in_guest_of "$1" delete_namespace "$1"
	on "$1" sysctl -qw net.ipv6.conf.{all,default}.accept_dad=0 &&
		ip_on "$1" "link set lo up"
}

kill_programs_in() {
	local pids

	pids=$(ip netns pids "$1")
	# shellcheck disable=SC2086
	[[ -z $pids ]] || kill -KILL $pids 2>/dev/null || true
}

delete_namespace() {
	[[ -e /run/netns/$1 ]] || return 0
	kill_programs_in "$1"
	ip netns del "$1"
}

# add_addresses HOST NETDEV NUMBER [MTU]: makes it 10.0.0.NUMBER and fd00::NUMBER.
add_addresses() {
	NETDEV[$1]=$2 IP4[$1]=10.0.0.$3 IP6[$1]=fd00::$3
	ip_on "$1" "link set $2 mtu ${4:-1500} up" \
		"addr add ${IP4[$1]}/24 dev $2" "addr add ${IP6[$1]}/64 dev $2 nodad"
}

# reach HOST ADDRESS...: waits until each answers. The RDMA core gives a neighbour
# one second, and a new bridge port or VLAN can take as long to carry packets.
reach() {
	local to

	for to in "${@:2}"; do
		wait_for on "$1" ping -qc 1 -W 1 "$to" >/dev/null || return
	done
}

# add_device HOST: makes rxe_HOST on the host's netdev, and tells C programs
# of it in RDMA_HOST.
add_device() {
	local expected=$DRIVER

	DEV[$1]=${LINK_TYPE}_$1
	on "$1" rdma link add "${DEV[$1]}" type "$LINK_TYPE" netdev "${NETDEV[$1]}" || return
	defer delete_device "$1" "${DEV[$1]}"
	export "RDMA_${1^^}=${NETNS[$1]-$1}:${DEV[$1]}:${IP4[$1]:-}"
	[[ $LINK_TYPE == rxe ]] || return 0
	! is_remote "$1" || expected=$PEER
	check_driver "${DEV[$1]}" "$expected" "$1" && wait_for is_ready "$1"
}

# Gives hosts a and b their devices, and waits for the network between them.
add_devices() {
	add_device a && add_device b && reach a "${IP4[b]}" "${IP6[b]}"
}

is_ready() {
	prints "PORT_ACTIVE" on "$1" ibv_devinfo -d "${DEV[$1]}"
}

# delete_device HOST DEVICE: the test may have removed either already.
delete_device() {
	on "$1" test -e "/sys/class/infiniband/$2" 2>/dev/null || return 0
	[[ -z ${NETNS[$1]-$1} ]] || in_guest_of "$1" kill_programs_in "${NETNS[$1]-$1}"
	on "$1" rdma link del "$2"
}

# two_hosts [MTU]: hosts a and b, joined by veth, or by virtio-net if b is in a
# second guest.
# shellcheck disable=SC2120
two_hosts() {
	local host netdev=eth0

	add_host a && add_host b || return
	if [[ $PEER ]]; then
		for host in a b; do
			in_guest_of "$host" ip link set "$netdev" netns "$host" || return
			defer ip_on "$host" "link set $netdev netns 1"
		done
		add_addresses a "$netdev" 1 "$@" && add_addresses b "$netdev" 2 "$@"
	else
		ip link add veth_a netns a type veth peer veth_b netns b &&
			add_addresses a veth_a 1 "$@" && add_addresses b veth_b 2 "$@"
	fi && add_devices
}

# bridged_hosts HOST...: each host on a port, port_HOST, of a bridge in the host
# "switch". Offloads are off, so a qdisc on a port sees single packets.
bridged_hosts() {
	local host number=0

	add_host switch && ip_on switch "link add bridge0 up type bridge" || return
	for host; do
		add_host "$host" &&
			ip_on switch "link add port_$host up master bridge0 type veth peer veth_$host netns $host" &&
			add_addresses "$host" "veth_$host" $((++number)) &&
			on "$host" ethtool -K "veth_$host" tso off gso off tx-udp-segmentation off \
				>/dev/null || return
	done
	for host; do
		add_device "$host" || return
		[[ $host == "$1" ]] || reach "$1" "${IP4[$host]}" "${IP6[$host]}" || return
	done
}

# impair HOST NETEM-OPTION...: impairs what the bridge sends to HOST.
impair() {
	on switch tc qdisc replace dev "port_$1" root netem "${@:2}"
}

# first_namespace_hosts [MTU]: hosts a and b, both in the first namespace, to
# which most kernel users keep. Local IPv4 traffic is routed through the veth.
# shellcheck disable=SC2120
first_namespace_hosts() {
	NETNS[a]='' NETNS[b]=''
	ip link add veth_a type veth peer veth_b || return
	defer ip link del veth_a
	sysctl -qw net.ipv4.conf.veth_{a,b}.{accept_local=1,rp_filter=0} \
		net.ipv4.conf.all.rp_filter=0 net.ipv6.conf.veth_{a,b}.accept_dad=0 &&
		add_addresses a veth_a 1 "$@" && add_addresses b veth_b 2 "$@" &&
		ip_on init "rule add pref 100 lookup local" "rule del pref 0" \
			"rule add pref 10 iif lo lookup 100" \
			"route add ${IP4[b]} dev veth_a src ${IP4[a]} table 100" \
			"route add ${IP4[a]} dev veth_b src ${IP4[b]} table 100" || return
	defer ip_on init "rule add pref 0 lookup local" "rule del pref 100" "rule del pref 10"
	# The RDMA core misses an ARP reply that comes at once, and then waits out
	# the caller's whole timeout. So the neighbours are known beforehand.
	reach a "${IP4[b]}" && add_device a && add_device b
}

# address HOST 4|6
address() {
	if [[ $2 == 4 ]]; then echo "${IP4[$1]}"; else echo "${IP6[$1]}"; fi
}

# gid_index HOST 4|6|ADDRESS: waits for that GID and prints its index.
gid_index() {
	local gid=$2

	[[ $gid != [46] ]] || gid=$(address "$1" "$gid")
	[[ $gid == *:* ]] || gid=::ffff:$gid
	wait_for prints "GID\[ *([0-9]+)\]:[[:space:]]+$gid," on "$1" ibv_devinfo -v -d "${DEV[$1]}" &&
		echo "${BASH_REMATCH[1]}"
}

# counter HOST NAME: prints one of the device's counters.
counter() {
	prints " $2 ([0-9]+)" on "$1" rdma statistic show link "${DEV[$1]}/1" ||
		fail "${DEV[$1]} has no counter $2" || return
	echo "${BASH_REMATCH[1]}"
}

# counter_above HOST NAME VALUE
counter_above() {
	local value

	value=$(counter "$1" "$2") && ((value > $3))
}

describe_hosts() {
	local host

	for host in $(printf '%s\n' "${!DEV[@]}" | sort); do
		echo "host $host: ${DEV[$host]} on ${NETDEV[$host]}, ${IP4[$host]} and ${IP6[$host]}"
	done
}

#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# `ferroce doctor` finds each thing that is broken, and its cure mends it.

# shellcheck source=tools/testing/selftests/rdma/lib.sh
source "$(dirname "$0")/lib.sh"

SAID=/tmp/doctor.out
AS_USER=(setpriv --reuid=nobody --regid=nogroup --clear-groups --inh-caps=-all)

# doctor STATUS [WRAPPER...]: runs it on host a.
doctor() {
	local status=0

	on a "${@:2}" ferroce doctor >"$SAID" || status=$?
	cat "$SAID"
	expect_eq "the exit status" "$status" "$1"
}

said() {
	grep -qE "$1" "$SAID" || fail "it did not say: $1"
}

# follow_cure REGEX: runs the cure of that finding as it is printed.
follow_cure() {
	local cure

	said "$1"
	cure=$(grep -A1 -E "$1" "$SAID" | sed -n 's/^ *Cure: sudo //p')
	[[ $cure ]] || fail "the cure is no command"
	on a sh -c "$cure"
}

is_healthy() {
	doctor 0 "$@" && not grep -qE '^(problem|warning)' "$SAID"
}

healthy() {
	two_hosts
	wait_for is_healthy
	said '^ok +driver: Ferroce [0-9.]+ is loaded'
	said "^ok +${DEV[a]}: its link on ${NETDEV[a]} is active"
	said "^ok +${DEV[a]}: GID 0 is fe80::.* $(gid_index a 4) is ${IP4[a]}"
	said "^unknown +${DEV[b]}: its netdev is not in this network namespace"
	said '^ok +UDP port 4791: the driver listens'
}

# The name needs quotes in a shell.
no_device() {
	add_host a
	ip_on a "link add x;y up type dummy" "address add 10.0.0.1/24 dev x;y"
	doctor 1
	said '^ok +UDP port 4791: it is free'
	follow_cure '^problem +devices: there is no Soft-RoCE device'
	defer on a rdma link del rxe0
	wait_for is_healthy
}

port_in_use() {
	add_host a
	spawn a socat -u UDP4-RECV:4791 /dev/null
	wait_for prints . on a ss -Huln "sport = :4791"
	doctor 1
	said "^problem +UDP port 4791: socat\[$(pgrep -x socat)\] has it"
	doctor 1 "${AS_USER[@]}"
	said "^warning +UDP port 4791: another user's program"
}

no_provider() {
	two_hosts
	mount -t tmpfs tmpfs /etc/libibverbs.d
	defer umount /etc/libibverbs.d
	not on a ibv_devinfo
	doctor 1
	said '^problem +provider: .* not installed'
}

old_provider() {
	local folder

	two_hosts
	wait_for is_healthy
	said "^ok +provider: .* rdma-core $(dpkg-query -Wf '${Version}' libibverbs1 | cut -d. -f1) "
	folder=$(mktemp -d)
	touch "$folder"/libibverbs.so.1.14.{54,55}.0
	ln -s libibverbs.so.1.14.54.0 "$folder/libibverbs.so.1"
	doctor 0 env LD_LIBRARY_PATH="$folder"
	said '^warning +provider: .* rdma-core 54 .*ibv_next_poll'
	ln -sf libibverbs.so.1.14.55.0 "$folder/libibverbs.so.1"
	is_healthy env LD_LIBRARY_PATH="$folder"
}

# The guest has no such adapter, so this makes up its part of sysfs.
# shellcheck disable=SC2016
connectx() {
	local sys port function with_adapter

	add_host a
	sys=$(mktemp -d)
	port=$sys/class/mlx5_0/ports/1
	function=$sys/0000:06:00.0
	with_adapter=(unshare --mount sh -c 'mount --bind "$0" /sys/class/infiniband && "$@"' "$sys/class")
	mkdir -p "$port/gids" "$function/net/enp6s0"
	ln -s "$function" "$sys/class/mlx5_0/device"
	ln -s ../bus/pci "$function/subsystem"
	ln -s ../bus/pci/drivers/mlx5_core "$function/driver"
	echo Ethernet >"$port/link_layer"
	doctor 1 "${with_adapter[@]}"
	not said mlx5_0 2>/dev/null

	touch "$port/gids/0"
	doctor 1 "${with_adapter[@]}"
	said '^warning +UDP port 4791: mlx5_0 has RoCE enabled .* enp6s0$'
	said 'Cure: .*devlink dev param set pci/0000:06:00.0 name enable_roce value false'

	echo InfiniBand >"$port/link_layer"
	doctor 1 "${with_adapter[@]}"
	not said mlx5_0 2>/dev/null
}

permissions() {
	two_hosts
	is_healthy "${AS_USER[@]}"
	said '^unknown +firewall'
	defer chmod 666 /dev/infiniband/rdma_cm
	chmod 600 /dev/infiniband/{uverbs*,rdma_cm}
	doctor 1 "${AS_USER[@]}"
	follow_cure "^problem +${DEV[a]}: this user cannot open"
	follow_cure "^problem +${DEV[b]}: this user cannot open"
	follow_cure '^problem +rdma_cm: this user cannot open'
	is_healthy "${AS_USER[@]}"
}

memlock() {
	two_hosts
	doctor 0 prlimit --memlock=65536:unlimited "${AS_USER[@]}"
	said '^warning +memlock: .* 64 KiB'
	said 'Cure: ulimit -l unlimited$'
	doctor 0 prlimit --memlock=65536 "${AS_USER[@]}"
	said 'Cure: .*limits.conf'
	is_healthy prlimit --memlock=65536
}

link_state() {
	two_hosts
	on a ip link set "${NETDEV[a]}" down
	doctor 1
	follow_cure "^problem +${DEV[a]}: its link is down, and ${NETDEV[a]} is down"
	wait_for is_healthy
	on b ip link set "${NETDEV[b]}" down
	doctor 1
	said "^problem +${DEV[a]}: .* has no carrier"
}

# mtu_is ETHERNET RDMA
mtu_is() {
	on a ip link set "${NETDEV[a]}" mtu "$1"
	wait_for prints "active_mtu:[[:space:]]+$2 " on a ibv_devinfo -d "${DEV[a]}"
	doctor 0
	said "${DEV[a]}: its MTU is $2, since that of ${NETDEV[a]} is $1"
}

mtu() {
	two_hosts
	mtu_is 4180 4096
	mtu_is 4179 2048
	mtu_is 1107 512
	follow_cure "^warning +${DEV[a]}: its MTU"
	doctor 0
	said "^ok +${DEV[a]}: its MTU is 1024"
}

gids() {
	two_hosts
	on a ip address flush dev "${NETDEV[a]}" scope link
	doctor 0
	said "^warning +${DEV[a]}: GID 0, .* is no address"
	said "Cure: .* -x $(gid_index a 4) "
	on a ip address flush dev "${NETDEV[a]}"
	doctor 1
	said "^problem +${DEV[a]}: its GIDs have no address"
}

firewall() {
	two_hosts
	on a nft 'table inet wall { chain in { type filter hook input priority 0; policy drop; }; }'
	doctor 0
	follow_cure '^warning +firewall: the chain inet wall in seems to drop'
	is_healthy
	rping_pair 4 -C 1
}

# judges LEVEL HOOK POLICY RULE [RULE-OF-ANOTHER-CHAIN]
judges() {
	on a nft -f - <<-EOF
		flush ruleset
		table inet wall {
			set ports { type inet_service; elements = { 53, 4791 }; }
			chain base { type filter hook $2 priority 0; policy $3; $4; }
			chain user { ${5:-}; }
		}
	EOF
	doctor 1 >/dev/null
	said "^$1 +firewall" || fail "for: ${*:2}"
}

firewall_rules() {
	add_host a
	judges warning output accept 'udp dport 4791 drop'
	judges warning input accept '' 'udp dport { 53, 4791 } drop'
	judges warning input accept 'udp dport @ports drop'
	judges warning input accept 'udp dport vmap { 53 : accept, 4791 : drop }'
	judges warning input accept 'udp dport != 53 drop'
	judges warning input accept 'counter drop'
	judges warning input drop '' 'tcp dport 4791 accept'
	judges ok input accept 'udp dport 47910 drop'
	judges ok input accept 'udp dport != 4791 drop'
	judges ok input accept 'tcp dport 4791 drop'
	judges ok input accept 'ip saddr 10.9.9.9 drop' drop
	judges ok input drop '' 'udp dport 1025-65535 accept'
	judges ok input drop 'meta l4proto { tcp, udp } th dport 4791 accept'
	judges ok forward drop ''
}

other_drivers() {
	defer eval "select_driver $DRIVER && load_driver"
	add_host a
	unload_driver
	doctor 1
	said 'driver: none is loaded'
	select_driver c
	needs rdma_rxe
	doctor 1
	said "^warning +driver: the kernel's C driver is loaded"
}

test_case "a healthy machine" healthy
test_case "no device" no_device
test_case "a program has the port" port_in_use
test_case "no provider" no_provider
test_case "an old provider" old_provider
test_case "a ConnectX has the port" connectx
test_case permissions permissions
test_case "the memlock limit" memlock
test_case "the link's state" link_state
test_case "the MTU" mtu
test_case GIDs gids
test_case "a firewall" firewall
test_case "the kinds of a firewall's rules" firewall_rules
test_case "no driver, and the C driver" other_drivers

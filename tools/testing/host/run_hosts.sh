#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# shellcheck source-path=SCRIPTDIR disable=SC2016
#
# The hosts and the network of `ferroce run`. It comes from the tarball, and runs this
# machine's own programs for a user who has neither sudo nor KVM.

source "$(dirname "$0")/lib/cases.sh"
source "$(dirname "$0")/lib/tarball.sh"

MOST_BYTES=15000000
COUNTERS=/sys/class/infiniband/rxe_b/ports/1/hw_counters

is_small_and_whole() {
	local tarball

	tarball=$CHECKOUT/build/ferroce-$(version)-x86_64.tar.xz
	(($(stat -c %s "$tarball") <= MOST_BYTES))
	cd "$UNPACKED"
	cmp share/doc/ferroce/COPYING "$CHECKOUT/COPYING"
	grep -qx CONFIG_UML=y share/doc/ferroce/kernel/config
	grep -E 'linux-source-([0-9]+\.[0-9]+) \1\.[0-9]+' share/doc/ferroce/kernel/source
	not prints INTERP readelf --program-headers bin/ferroce lib/ferroce/vmlinux
}

package_has_the_same() {
	"$CHECKOUT/tools/packaging/make-deb" ferroce
	dpkg-deb --extract "$CHECKOUT/build/ferroce_$(version)_amd64.deb" deb
	gunzip deb/usr/share/man/man?/*
	mv deb/usr/share/zsh/{vendor-completions,site-functions}
	diff -r -x copyright deb/usr "$UNPACKED"
	ln -s deb/usr/bin/ferroce link
	./link run true
}

# between DRIVER PORT SERVER CLIENT: both are lines of shell.
between() {
	local version=''

	[[ $1 == c ]] || version="Ferroce $(version)"
	run_line --driver "$1" "grep -x '$version' /sys/class/infiniband/rxe_a/fw_ver
		on b $3 & wait_for is_listening b $2; $4; wait \$!
		test \$(on b cat $COUNTERS/rcvd_pkts) -gt 3"
}

own_program() {
	cc -o echo "$HOST_LIB/echo.c" -lrdmacm -libverbs
	between ferroce 7471 ./echo './echo b hello | grep -x HELLO'
}

hosts_are_apart() {
	local show='echo $(hostname) $(ibv_devices | grep -o "rxe_[a-z]*") $(ls /sys/class/infiniband) \
		$(ls /sys/class/net) $(ls /dev/shm) $(getent hosts a b c)'

	prints '^a rxe_a rxe_a lo veth_a mine 10.0.0.1 a 10.0.0.2 b 10.0.0.3 c
c rxe_c rxe_c lo veth_c 10.0.0.1 a 10.0.0.2 b 10.0.0.3 c
b rxe_b rxe_b lo veth_b 10.0.0.1 a 10.0.0.2 b 10.0.0.3 c
3$' run --hosts 3 -- sh -ec 'touch /dev/shm/mine; sh -c "$1"; on C sh -c "$1"; on c ssh -x b "$1"
		for host in a b c; do on $host cat /proc/sys/kernel/random/boot_id; done | sort -u | wc -l' \
		sh "$show"
}

gids_are_in_order() {
	expect_eq "the GIDs" "$(run_line 'cd /sys/class/infiniband/rxe_a/ports/1/gids; cat 1 2')" \
		$'0000:0000:0000:0000:0000:ffff:0a00:0001\nfd00:0000:0000:0000:0000:0000:0000:0001'
}

listeners_belong_to_their_host() {
	run_line 'rping -s & on b ibv_rc_pingpong -g 1 >/dev/null &
		wait_for is_listening a cm 7174; wait_for is_listening b TCP 18515
		for other in "b 7174" "a tcp 7174" "a 18515" "b cm 18515" "a 7175"; do
			is_listening $other && exit 1 || test $? = 1
		done'
}

many_hosts() {
	run_line --hosts 64 'on bl rping -s -a fd00::64 -C 3 & wait_for is_listening bl 7174
		on af rping -c -a fd00::64 -C 3 -V; wait $!'
}

guest_is_sized() {
	expect_eq "the CPUs" "$(run --cpus 3 nproc)" 3
	prints 'MemTotal: +(2[0-9]{5}) kB' run --memory '256 mb' cat /proc/meminfo
}

# pingpong OPTIONS ARGUMENTS UNIT: the whole part of its figure in UNIT. It reads the
# clock, where perftest counts cycles and fails to calibrate them on a busy machine.
pingpong() {
	local program="ibv_rc_pingpong -g 1 $2"

	# shellcheck disable=SC2086
	run_line $1 "on b $program >/dev/null & wait_for is_listening b 18515; $program b; wait \$!" |
		awk -v unit="$3" '$NF == unit { print int($(NF - 1)) }'
}

# A wire can only slow things down, so these limits do not depend on the machine.
is_delayed() {
	(($(pingpong '--delay 5ms' '-n 5' usec/iter) >= 10000))
}

is_limited() {
	prints '^[1-4]?[0-9]$' pingpong '--rate 40Mbit' '-s 262144 -n 5' Mbit/sec
}

# One in ten of 2,000 packets is 200, give or take 13. Whole GSO batches would be 3.
loses_single_packets() {
	prints 'dropped ([0-9]+)' run_line --loss 10% 'on b ib_write_bw -F -n 32 >/dev/null &
		wait_for is_listening b 18515; ib_write_bw -F -n 32 b >/dev/null
		on switch /usr/sbin/tc -s qdisc show dev port_veth_b'
	((BASH_REMATCH[1] > 100))
}

test_case "the tarball is small, static, and names its source" is_small_and_whole
test_case "the package has the same, and works through a link" package_has_the_same
test_case "the user has no sudo" not "${AS_USER[@]}" sudo -n true
for driver in ferroce c; do
	test_case "rping, $driver" between "$driver" 7174 'rping -s -C 9 -V' 'rping -c -a b -C 9 -V'
	test_case "ib_write_bw, $driver" between "$driver" 18515 'ib_write_bw -n 99' 'ib_write_bw -n 99 b'
done
test_case "a program that was compiled here" own_program
test_case "each host has its own name, device and shared memory" hosts_are_apart
test_case "GID 1 is IPv4, and 2 is IPv6" gids_are_in_order
test_case "a listener belongs to its host and protocol" listeners_belong_to_their_host
test_case "64 hosts" many_hosts
test_case "--cpus and --memory" guest_is_sized
test_case --mtu prints 'active_mtu:.*4096' run --mtu 4200 ibv_devinfo
test_case --delay is_delayed
test_case --rate is_limited
test_case --loss loses_single_packets

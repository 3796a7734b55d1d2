#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# ferroce-links adds the links that its file names, by hand and under udev and systemd.

# shellcheck source=tools/testing/selftests/rdma/lib.sh
source "$(dirname "$0")/lib.sh"

CONFIG=/etc/ferroce-links.conf
LINKS=/usr/local/sbin/ferroce-links
UNITS=/tmp/units

configure() {
	printf '%b' "$1" >"$CONFIG"
	defer rm -f "$CONFIG"
}

add_netdevs() {
	local netdev

	for netdev; do
		ip link add name "$netdev" group 7 type dummy
	done
	defer delete_netdevs
}

delete_netdevs() {
	[[ -z $(ip link show group 7) ]] || ip link del group 7
	wait_for links_are ''
}

# links_are 'DEVICE:NETDEV...'
links_are() {
	[[ $(rdma -j link show | jq -r '[.[] | "\(.ifname):\(.netdev)"] | sort | join(" ")') == "$1" ]]
}

by_hand() {
	add_netdevs one two other
	configure '# A comment\n\n  one\trxe0  # and another\r\nlater\ntwo'
	expect_eq "what it says" "$($LINKS)" "added rxe0 on one
later is not here, and gets its link when it appears
added rxe_two on two"
	links_are 'rxe0:one rxe_two:two'
	not prints added $LINKS
	$LINKS
}

with_adapter() {
	add_netdevs one
	configure 'one rxe7 Broadcom\n'
	defer ferroce like none rxe7
	$LINKS
	prints '^name=broadcom ' cat /sys/class/infiniband/rxe7/profile
}

# shellcheck disable=SC2016
names_stay_text() {
	add_netdevs -V '*;$(x)'
	configure '-V -d\n*;$(x)\n'
	$LINKS
	links_are '-d:-V rxe_*;$(x):*;$(x)'
}

bad_lines() {
	local said

	add_netdevs one two three
	said=$(not $LINKS 2>&1)
	[[ $said == *"cannot read $CONFIG"* ]]
	configure 'one rxe0 e810 extra\n../lo\none a/b\ntwo rxe0\nthree rxe0\n'
	said=$(not setpriv --reuid=nobody --inh-caps=-all $LINKS 2>&1)
	[[ $said == *"needs root"* ]]
	said=$(not $LINKS 2>&1)
	echo "$said"
	[[ $said == *":1: 'extra' is too much"*":2: '../lo' cannot"*":3: 'a/b' cannot"*":5: cannot add rxe0 on three"* ]]
	links_are rxe0:two
}

# Starts systemd, in namespaces of its own, with udev and the installed unit and nothing else.
boot() {
	mkdir -p "$UNITS"
	cat >"$UNITS/default.target" <<-'EOF'
		[Unit]
		Wants=udev.service
	EOF
	cat >"$UNITS/udev.service" <<-'EOF'
		[Unit]
		DefaultDependencies=no
		[Service]
		Type=notify
		ExecStart=/usr/lib/systemd/systemd-udevd
		ExecStartPost=/usr/bin/udevadm trigger --settle --action=add --subsystem-match=net
		ExecStartPost=/usr/bin/touch /tmp/booted
	EOF
	rm -f /tmp/booted
	mkdir /sys/fs/cgroup/boot
	# shellcheck disable=SC2016
	sh -c 'echo $$ >/sys/fs/cgroup/boot/cgroup.procs && exec "$@"' - \
		unshare --pid --fork --mount-proc --cgroup --uts sh -ec '
			umount /sys/fs/cgroup
			mount -t cgroup2 cgroup2 /sys/fs/cgroup
			mount -t tmpfs tmpfs /run/udev --mkdir
			mount -t tmpfs tmpfs /run/systemd --mkdir
			mount -t tmpfs tmpfs /usr/lib/udev/rules.d
			exec env container=test SYSTEMD_UNIT_PATH=$0:/usr/local/lib/systemd/system \
				SYSTEMD_GENERATOR_PATH=/none /usr/lib/systemd/systemd --log-target=kmsg' "$UNITS" &
	disown
	defer shut_down
	wait_for test -e /tmp/booted
}

shut_down() {
	[[ -d /sys/fs/cgroup/boot ]] || return 0
	echo 1 >/sys/fs/cgroup/boot/cgroup.kill
	wait_for grep -q 'populated 0' /sys/fs/cgroup/boot/cgroup.events
	find /sys/fs/cgroup/boot -depth -type d -delete
}

under_systemd() {
	[[ $KERNEL == native ]] || skip "a QEMU guest has a stand-in for udev"
	add_netdevs early other
	configure 'early rxe0\nlate\nre-named\n'
	unload_driver
	boot
	wait_for links_are rxe0:early
	check_driver rxe0 "$DRIVER"

	add_netdevs unnamed late
	wait_for links_are 'rxe0:early rxe_late:late'
	ip link set unnamed name re-named
	wait_for links_are 'rxe0:early rxe_late:late rxe_re-named:re-named'

	ip link del late
	wait_for links_are 'rxe0:early rxe_re-named:re-named'
	add_netdevs late
	wait_for links_are 'rxe0:early rxe_late:late rxe_re-named:re-named'
}

mount -t tmpfs tmpfs /usr/local
defer umount /usr/local
bash -c 'source /ferroce/tools/packaging/common.sh && install_link_files /usr/local'
test_case "by hand, each named netdev gets one link" by_hand
test_case "a third word is an adapter" with_adapter
test_case "names stay text" names_stay_text
test_case "a bad line is named, and the others count" bad_lines
test_case "links come at boot, and as netdevs appear or are renamed" under_systemd

#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# An installed module takes a profile for each device.

# shellcheck source=tools/testing/selftests/rdma/lib.sh
source "$(dirname "$0")/lib.sh"

PROFILES=/sys/kernel/debug/rdma_rxe/profiles

# make_like HOST ADAPTER
make_like() {
	ferroce like "$2" "${DEV[$1]}"
	delete_device "$1" "${DEV[$1]}"
	add_device "$1"
}

profile_of() {
	on "$1" cat "/sys/class/infiniband/${DEV[$1]}/profile"
}

stands_in() {
	prints '^name=e810 ' profile_of a
	prints '^$' profile_of b
	prints 'max_sge:\s+13\s' on a ibv_devinfo -v -d "${DEV[a]}"
	rping_pair 4 -C 3
	not perftest 4 ib_write_lat -I 220
	prints "${DEV[a]}: create_qp refused: max_inline_data is 220, but e810's limit is 101" dmesg
}

# No library fails the post here.
lacks_atomics() {
	not perftest 4 ib_atomic_bw -n 5
	prints "failed: bad send request: e810 has no atomic operations" dmesg
	SERVER=a CLIENT=b not perftest 4 ib_atomic_bw -n 5
	prints "${DEV[b]}: RC QP [0-9]+ .* failed: the peer" dmesg
}

goes_back() {
	make_like a none
	prints '^$' profile_of a
	prints '^$' cat "$PROFILES"
}

refuses() {
	not tee "$PROFILES" <<<"$1"
	prints "profile: refused: $2" dmesg
}

bad_lines() {
	refuses 'rxe0 name=x max_sge=0' "max_sge is '0', but must be a number from 1 to 32"
	refuses 'rxe0 max_sge=4' "it needs a name"
	refuses 'name=x max_sge=4' "it must begin with a device's name"
	prints '^$' cat "$PROFILES"
}

two_hosts
make_like a e810
test_case "a device stands in for an adapter, and the log says what it refuses" stands_in
test_case "it neither sends nor takes atomic operations if the adapter has none" lacks_atomics
test_case "it can have Ferroce's own limits again" goes_back
test_case "a bad profile is refused with the cause" bad_lines

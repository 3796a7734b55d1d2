#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The programs of rdma-core and perftest, unmodified, between two namespaces.

# shellcheck source=tools/testing/selftests/rdma/lib.sh
source "$(dirname "$0")/lib.sh"

simple_server_and_client() {
	pair cm 7471 rdma_server -- rdma_client -s "${IP4[b]}"
	grep -q "end 0" "$SERVER_LOG"
	grep -q "end 0" "$CLIENT_LOG"
}

connections() {
	pair cm 7471 ucmatose -c 4 -C 20 -- ucmatose -c 4 -C 20 -s "${IP4[b]}"
}

datagrams() {
	pair cm 7174 udaddy -C 20 -- udaddy -C 20 -s "${IP4[b]}"
}

# The sender leaves without waiting for its sends, and says nothing of them.
multicast() {
	local group=239.1.1.1 receiver

	spawn b timeout "$PATIENCE" stdbuf -oL mckey -m "$group" -b "${IP4[b]}" -C 10 >"$SERVER_LOG"
	receiver=$!
	wait_for grep -q "receiving data" "$SERVER_LOG"
	on a timeout "$PATIENCE" mckey -m "$group" -b "${IP4[a]}" -C 10 -s
	wait "$receiver"
}

stream() {
	pair cm 7471 rstream -T v -S 20000 -C 10 -I 1 -- rstream -T v -S 20000 -C 10 -I 1 -s "${IP4[b]}"
}

copy() {
	head -c 1M /dev/urandom >/tmp/original
	rm -f /tmp/copy
	spawn b rcopy
	wait_for is_listening b cm 7427
	on a timeout "$PATIENCE" rcopy /tmp/original "${IP4[b]}:/tmp/copy"
	wait_for cmp /tmp/original /tmp/copy
}

two_hosts
for version in 4 6; do
	test_case "rping -V, IPv$version" rping_pair "$version" -C 10 -S 5000
	for type in rc uc ud; do
		test_case "ibv_${type}_pingpong -c, IPv$version" \
			pingpong "$version" "ibv_${type}_pingpong" -c -n 100 -s 1000
	done
done
for options in -e -N -o "-o -O"; do
	# shellcheck disable=SC2086
	test_case "ibv_rc_pingpong -c $options" pingpong 4 ibv_rc_pingpong -c -n 100 -s 9000 $options
done
test_case "ibv_srq_pingpong -c" pingpong 4 ibv_srq_pingpong -c -n 100
test_case "rdma_server and rdma_client" simple_server_and_client
for program in ib_{write,read,send,atomic}_{bw,lat}; do
	test_case "$program" perftest 4 "$program" -n 50
done
test_case "ib_write_bw -R" pair cm 18515 ib_write_bw -F -n 50 -R -- ib_write_bw -F -n 50 -R "${IP4[b]}"
test_case ucmatose connections
test_case udaddy datagrams
test_case mckey multicast
test_case rstream stream
test_case rcopy copy

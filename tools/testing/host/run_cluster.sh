#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# shellcheck source-path=SCRIPTDIR disable=SC2016
#
# Several NICs, a cluster that breaks, and services outside the guest.

source "$(dirname "$0")/lib/cases.sh"
source "$(dirname "$0")/lib/tarball.sh"

# For the guest's shell.
FUNCTIONS='
	PATH=$PATH:/usr/sbin
	received() { on "$1" rdma statistic show link "rxe_${2:-$1}/1" | grep -o "rcvd_pkts [0-9]*" | cut -d" " -f2; }
	reaches() { on "$1" python3 ./probe.py "$2"; }
	rpings() { on "$1" rping -s -V -C 3 & wait_for is_listening "$1" 7174; rping -c -a "$2" -V -C 3; wait $!; }'

# A host that is reached refuses the connection at once.
write_probe() {
	cat >probe.py <<-'END'
		import socket, sys
		try:
		    socket.create_connection((sys.argv[1], 9), timeout=float(sys.argv[2]) if sys.argv[2:] else 0.3)
		except ConnectionRefusedError:
		    sys.exit(0)
		except OSError:
		    sys.exit(1)
	END
}

in_guest() {
	run_line "${@:1:$#-1}" "$FUNCTIONS
		${*: -1}"
}

rails() {
	in_guest --nics 8 --strict --fault 'rxe_b7 drop nth=1' '
		test "$(ibv_devices | awk "NR == 3 { print \$1 }")" = rxe_a
		test "$(on b ls /sys/class/infiniband | xargs)" = "rxe_b rxe_b1 rxe_b2 rxe_b3 rxe_b4 rxe_b5 rxe_b6 rxe_b7"
		fault b1 drop nth=1
		for address in b b1 10.0.7.2; do rpings b $address; done
		test "$(received b b1)" -gt 0 && test "$(received b b2)" = 0
		on b ip -br address show veth_b1 | grep "10.0.1.2/24 fd00:1::2/64"'
	says 125 "1..=8" run --nics 9 true
	says 125 "there is no host 'b2'; there are: a a1 b b1" run --nics 2 --fault 'b2 drop' true
}

partitions() {
	in_guest --hosts 4 --nics 2 --delay 100us '
		partition a,b C, d
		for pair in "a c" "b d" "d a" "a c1" "a fd00::3"; do reaches $pair && exit 1; done
		on a python3 probe.py b 30 && on c python3 probe.py d1 30
		ip neigh flush dev veth_a
		reaches a c && exit 1
		ip neigh show 10.0.0.3 | grep -E "INCOMPLETE|FAILED"
		partition a
		reaches a b && exit 1
		heal
		for host in b c d1; do wait_for python3 probe.py $host; done'
	says 125 "there is no host 'c'; there are: a b" run partition a c
	says 125 "host b is in two groups" run partition a,b b
	says 125 "no host on the other side" run partition a,b
}

# The connection is the same before and after, so its requests have waited and been sent again.
survives_partition() {
	in_guest --strict '
		options="-F -x 1 -n 20000 --qp-timeout 22"
		on b ib_send_lat $options & server=$!
		wait_for is_listening b 18515
		ib_send_lat $options b & client=$!
		until [ "$(received b)" -gt 100 ]; do sleep 0.01; done
		partition a b
		reaches a b && exit 1
		before=$(received b)
		reaches a b && exit 1
		test "$(received b)" = "$before"
		kill -0 $client
		heal
		wait $client && wait $server'
}

# A peer that is killed says goodbye, by TCP and by rdma_cm. One that loses its power does not.
crash_is_silent() {
	in_guest --pcap crash.pcap '
		on b sh -c "touch /dev/shm/file; rping -s; touch went-on" & server=$!
		wait_for is_listening b 7174
		rping -c -a b 2>client &
		until [ "$(received b)" -gt 100 ]; do sleep 0.01; done
		kill -STOP $!
		on b python3 -m http.server -b b 8000 2>/dev/null &
		wait_for is_listening b 8000
		python3 -c "import socket, time; s = socket.create_connection((\"b\", 8000)); time.sleep(99)" &
		wait_for sh -c "on b ss -Htn | grep -q ESTAB"
		crash b
		wait $server || test $? = 137
		test ! -e went-on
		on b true 2>&1 | grep "host b has crashed"
		reaches a b && exit 1
		ss -Htn | grep ESTAB
		rdma resource show cm_id | grep "state CONNECT"
		restart b
		test -z "$(on b ls /dev/shm)$(on b ss -Htan)"
		# The old connection names the first QP number of b, so let another program take that.
		on b ibv_rc_pingpong -g 1 -p 1 & wait_for is_listening b 1
		rpings b b'
}

restart_keeps_the_settings() {
	in_guest --hosts 3 --nics 2 --like b=e810 --strict --allow delay '
		boot=$(on b cat /proc/sys/kernel/random/boot_id)
		partition b c
		restart b
		test "$(on b cat /proc/sys/kernel/random/boot_id)" != "$boot"
		on b grep -q ^name=e810 /sys/class/infiniband/rxe_b1/profile
		on b grep "^delay 0 off" /sys/class/infiniband/rxe_b/strict
		reaches c b && exit 1
		reaches b c && exit 1
		rpings b b1'
	expect_status 137 run crash a
}

impairs() {
	in_guest --hosts 3 --nics 2 '
		impair b --loss 100%
		for pair in "a b" "a b1" "b c"; do reaches $pair && exit 1; done
		python3 probe.py c 30
		impair rxe_b1
		python3 probe.py b1 30
		impair B --delay 200ms
		python3 probe.py b 0.39 && exit 1
		python3 probe.py b 30
		impair b --loss "5 %" --rate 1Gbit
		on b ib_write_bw -F -x 1 -n 100 --qp-timeout 20 & wait_for is_listening b 18515
		ib_write_bw -F -x 1 -n 100 --qp-timeout 20 b && wait $!
		on b tc -s qdisc show dev veth_b | grep "loss 5% rate 1Gbit"
		# Batches that were lost whole would count as a few dozen.
		on switch tc -s -j qdisc show dev port_veth_b |
			python3 -c "import json, sys; assert json.load(sys.stdin)[-1][\"drops\"] > 200"'
	says 125 "say 5ms or 5min" run impair b --delay 5m
}

free_port() {
	python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])'
}

fetch() {
	python3 -c 'import sys, urllib.request as u
sys.stdout.buffer.write(u.build_opener(u.ProxyHandler({})).open(sys.argv[1]).read())' "$1"
}

forward() {
	local port

	port=$(free_port)
	head -c 3000000 /dev/urandom >data
	python3 -m http.server -b 127.0.0.1 "$port" 2>/dev/null &
	defer kill $!
	wait_for fetch "http://127.0.0.1:$port/probe.py"
	run --forward "$port" -- bash -ec "$(declare -f fetch); export -f fetch
		fetch http://127.0.0.1:$port/data | cmp data & first=\$!
		restart b
		on b bash -c 'fetch http://localhost:$port/data' | cmp data
		wait \$first"
	not run -- bash -c "$(declare -f fetch); fetch http://127.0.0.1:$port/data"
}

# The program ends as soon as it has written.
forward_loses_nothing() {
	local port server

	port=$(free_port)
	python3 -c "import shutil, socket, sys
listener = socket.create_server(('127.0.0.1', $port)); open('listening', 'w')
shutil.copyfileobj(listener.accept()[0].makefile('rb'), open('got', 'wb'))" &
	server=$!
	wait_for test -e listening
	run --forward "$port" -- bash -c "cat data >/dev/tcp/127.0.0.1/$port"
	wait "$server"
	cmp data got
	says 1 "reset" run --forward "$port" -- bash -c "cat </dev/tcp/127.0.0.1/$port"
}

publish() {
	local port guest

	port=$(free_port)
	run_line --publish "B:$port" "on b python3 -m http.server -b b $port & wait_for test -e fetched" &
	guest=$!
	wait_for fetch "http://127.0.0.1:$port/probe.py"
	fetch "http://127.0.0.1:$port/data" | cmp data
	prints "^LISTEN .* 127.0.0.1:$port +0.0.0.0:\* *$" ss -Htln "sport = $port"
	says 125 "publish a:$port: Address already in use" run --publish "a:$port" true
	touch fetched
	wait "$guest"
	says 125 "there is no host 'c'" run --publish "c:$port" true
	says 125 "as in b:8080" run --publish 8080 true
	says 125 "from 1 to 65535" run --forward 0 true
}

background_ends_in_order() {
	prints '^tidied$' run_line '
		on b sh -c "trap \"echo tidied; exit\" TERM; touch ready; while :; do sleep 0.1; done" 2>/dev/null &
		sh -c "trap \"\" TERM; touch deaf; exec sleep 999" &
		wait_for test -e ready -a -e deaf'
}

write_probe
test_case "each rail has its devices, its subnet and its faults" rails
test_case "a partition cuts TCP and ARP between groups, until it is healed" partitions
test_case "perftest's client survives a partition" survives_partition
test_case "a crash sends no last packet, and a restart gives a clean host" crash_is_silent
test_case "a restart keeps the profile, strict mode and partitions" restart_keeps_the_settings
test_case "impair changes one host's links" impairs
test_case "--forward" forward
test_case "--forward passes on the last bytes, and a refusal" forward_loses_nothing
test_case "--publish" publish
test_case "background processes get SIGTERM, and then SIGKILL" background_ends_in_order

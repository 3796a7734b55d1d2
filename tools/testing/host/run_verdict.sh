#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# shellcheck source-path=SCRIPTDIR disable=SC2016
#
# A run of `ferroce run` does not pass having tested nothing, and does not fail in silence.

source "$(dirname "$0")/lib/cases.sh"
source "$(dirname "$0")/lib/tarball.sh"

NL=$'\n'
LINE="[^$NL]*"
STACK="$NL    crashed at $LINE($NL +$LINE)*"
PID='\[[0-9]+\]'
# GID 1 is a host's IPv4 address, and 2 its IPv6 address.
GIDS=(1 2)

build() {
	cc -o writer "$HOST_LIB/writer.c" -libverbs
	cc -o crash "$HOST_LIB/crash.c" -pthread
}

# pingpong SERVER GID [ARGUMENT...]: a line whose client is on a. The two meet by TCP.
pingpong() {
	local port=$((18500 + $2))
	local program="ibv_rc_pingpong -p $port -g ${*:2}"

	echo "on $1 $program >/dev/null 2>&1 & wait_for is_listening $1 $port; $program $1"
}

# figure UNIT: the whole part of that figure of a pingpong.
figure() {
	awk -v unit="$1" '$NF == unit { print int($(NF - 1)) }'
}

loses_within_a_host() {
	local gid line=''

	for gid in "${GIDS[@]}"; do
		line+="($(pingpong a "$gid") >out$gid 2>&1) & "
	done
	run_line --loss 100% "$line wait"
	for gid in "${GIDS[@]}"; do
		prints 'retry counter exceeded.*remote address|remote address.*retry counter exceeded' \
			cat "out$gid"
	done
}

delays_within_a_host() {
	(($(run_line --delay 5ms "$(pingpong a 1 -n 5)" | figure usec/iter) >= 10000))
}

limits_within_a_host() {
	prints '^[1-4]?[0-9]$' figure Mbit/sec < <(run_line --rate 40Mbit "$(pingpong a 1 -s 262144 -n 5)")
}

# One in ten of 2,000 packets is 200, give or take 13. Whole batches would be 3.
loses_single_packets() {
	prints 'qdisc netem.*dropped ([0-9]+)' run_line --loss 10% \
		"$(pingpong a 1 -s 65536 -n 16) >/dev/null; /usr/sbin/tc -s qdisc show dev lo"
	((BASH_REMATCH[1] > 100))
}

# packets FILTER: a line for each such packet in the capture, which starts with its time.
packets() {
	"$VM/enter" tcpdump -Z root -ttnr - "$1" <wire.pcap 2>/dev/null
}

captures_each_packet_once() {
	local counter='/sys/class/infiniband/*/ports/1/hw_counters/sent_pkts' sent

	# Once both programs have ended, so have their QPs, and nothing more is sent.
	sent=$(run_line --pcap wire.pcap "exec 3>&1 >/dev/null
		$(pingpong a 1 -n 50); wait; $(pingpong b 1 -n 50); wait; $(pingpong a 2 -n 50); wait
		echo \$((\$(cat $counter) + \$(on b sh -c 'cat $counter'))) >&3")
	packets 'udp dst port 4791' >roce
	expect_eq "the RoCE packets" "$(wc -l <roce)" "$sent"
	grep -q ' 10.0.0.1\.[0-9]* > 10.0.0.1.4791' roce
	grep -q ' 10.0.0.1\.[0-9]* > 10.0.0.2.4791' roce
	grep -q ' fd00::1\.[0-9]* > fd00::1.4791' roce
	expect_eq "what else a host sent to itself" \
		"$(packets 'greater 1515 or (tcp and src 10.0.0.1 and dst 10.0.0.1)')" ''
}

# The member is on the sender's host, and the group's packets go to the switch too.
captures_multicast_once() {
	run_line --pcap wire.pcap 'mckey -m 239.1.1.1 -b 10.0.0.1 -C 7 & mckey -s -m 239.1.1.1 -b 10.0.0.1 -C 7
		wait $!'
	expect_eq "the group's packets" "$(packets 'udp and dst 239.1.1.1' | wc -l)" 7
}

# Each of the eight WRITEs is one packet, which its device both sends and receives.
counts_own_packets_once() {
	local option

	for option in --hosts=1 --pcap=wire.pcap; do
		says 1 'it matched 8 times' run "$option" --fault 'a drop nth=99' ./writer none 1 8
	done
}

unfired_rules() {
	local named="^ferroce: the fault 'a send nth=9 status=LOC_LEN_ERR' never fired; it matched 2 times"
	local rule='a send nth=9 status=LOC_LEN_ERR' writes='./writer none 1 2 >/dev/null'

	says 1 "$named${NL}ferroce: $LINE--allow unfired$LINE$" run_line --fault "$rule" "$writes"
	says 1 "$named" run_line "fault $rule; $writes"
	says 1 "$named" run_line "fault $rule; $writes; fault clear"
	says 1 "^ferroce: the fault '$rule' never fired; its device was deleted$NL" \
		run_line --fault "$rule" --fault "${rule/9/2}" "$writes; rdma link del rxe_a"
	expect_eq "the rules that are named" "$(grep -c 'the fault' "$SCRATCH/said")" 1
	says 7 "$named$" run_line --fault "$rule" "$writes; exit 7"
	says 0 "$named$" run_line --allow Unfired --fault "$rule" "$writes"
	says 0 "^ferroce: the fault 'b drop prob=$LINE never fired$LINE$" \
		run_line --fault 'b drop prob=1%' "$writes"
	says 0 '^$' run_line --fault "${rule/9/2}" "$writes"
}

# dies SIGNAL: a line in which a shell dies of it, and its parent says nothing.
dies() {
	echo "{ sh -c 'kill -$1 \$\$' || :; } 2>/dev/null"
}

names_deaths() {
	says 0 "^ferroce: host b: crash$PID died of SIGSEGV
ferroce: host a: crash$PID died of SIGFPE
ferroce: host a: crash$PID died of SIGABRT
ferroce: host a: sh$PID died of SIGBUS
ferroce: host a: sh$PID died of SIGILL
ferroce: 2 more like: host a: sh$PID died of SIGILL$" run_line "exec 2>/dev/null
		on b ./crash segv || ./crash divide || ./crash abort || :
		$(dies BUS); $(dies ILL); $(dies ILL); $(dies ILL)
		$(dies QUIT); $(dies TERM); $(dies KILL)"
	test ! -e core
}

names_the_death_of_another_user() {
	says 139 "^ferroce: host a: perl$PID died of SIGSEGV$" run --root perl -e '$> = 1; kill SEGV => $$'
}

writes_core_files() {
	mkdir -m 777 whole cut
	run_line 'exec 2>/dev/null; ulimit -c unlimited; env -C whole ../crash abort ||
		prlimit --core=8192 env -C cut ../crash abort || :
		readelf --notes whole/core | grep -q NT_PRSTATUS'
	(($(stat -c %s whole/core) > 100000))
	expect_eq "the mode" "$(stat -c %a whole/core)" 600
	(($(tr -d '\0' <cut/core | wc -c) <= 8192))
	expect_eq "the start of the file that was cut" "$(head -c 4 cut/core)" $'\x7fELF'
}

crash_is_a_rule() {
	local server='exec 2>/dev/null; ./writer none 1 1 >/dev/null; : >out; on b ./writer event 1 0 >out &
		wait_for grep -q QP out; kill -SEGV $!; wait'
	local death="host b: writer$PID died of SIGSEGV"

	says 1 "^ferroce: strict: crash: $death with an RDMA device open$STACK
ferroce: strict: crash was broken once; --allow crash switches it off$" run_line --strict "$server"
	says 0 "^ferroce: $death$STACK$" run_line --strict --allow crash "$server"
	says 0 "^ferroce: $death$STACK$" run_line "$server"
	says 0 "^ferroce: host a: sh$PID died of SIGSEGV$STACK$" run_line --strict "$(dies SEGV)"
	says 125 '--allow crash needs --strict' run --allow crash true
}

# The many CPUs would show if watching took much memory for each.
names_lack_of_memory() {
	says 137 "^ferroce: tail$PID was killed for lack of memory: it had [0-9]+M, $LINE--memory$LINE$" \
		run --memory 64M --cpus 16 tail /dev/zero
}

# On b a writer fails and ends. On a its first QP fails, and its second waits for ever.
explains_a_timeout() {
	says 124 "^ferroce: the program did not end within 6s
ferroce: earlier, rxe_b: RC QP 1018 $LINE failed: refused the peer's $LINE
ferroce: earlier, rxe_b: RC QP 1017 $LINE failed: the peer denied $LINE
ferroce: rxe_a: writer$PID RC QP 17 \(peer $LINE\) has failed: [a-z]$LINE
ferroce: rxe_a: writer$PID RC QP 19 $LINE for a receive at the peer
    send queue $LINE
ferroce: host b: wait_for was still waiting for: is_listening a 7174
ferroce: host a: writer$PID, thread .* main $LINE$" \
		"${FERROCE[@]}" run --timeout 6 --fault 'a send nth=1 status=LOC_LEN_ERR' -- \
		sh -c 'on b ./writer range 1 1; wait_for true
			on b wait_for is_listening a 7174 & ./writer hang 2 1' >/dev/null
}

# The driver logs at most 2,000 lines in five seconds, and 2,400 QPs fail here.
counts_more_than_the_log() {
	says 0 "ferroce: 1199 more like: $LINE${NL}ferroce: 1199 more like: $LINE$" \
		run --strict --allow delay ./writer range 1200 1 >/dev/null
}

notices_no_traffic() {
	local option

	for option in --strict --loss=1% --delay=1ms --rate=1Gbit --pcap=wire.pcap --hosts=3 --mtu=4200; do
		says 0 "^ferroce: an RDMA device was opened, but no RoCE packet was moved$LINE$" \
			run "$option" on b ./writer none 1 0
	done
	says 0 'no RoCE packet' run_line --fault 'a reg_mr errno=ENOMEM' '! ./writer none 1 1'
	says 0 '^$' run ./writer none 1 0
	says 0 '^$' run --strict true
	says 0 '^$' run --strict ./writer none 1 1
}

# requires_traffic DRIVER
requires_traffic() {
	local options=(--driver "$1" --require-traffic)

	says 1 "^ferroce: no RDMA device was opened, $LINE--require-traffic$LINE$" run "${options[@]}" true
	says 1 '^ferroce: an RDMA device was opened, but' run "${options[@]}" ./writer none 1 0
	says 7 'no RoCE packet' run_line "${options[@]}" 'exit 7'
	says 0 '^$' run "${options[@]}" on b ./writer none 1 1
	says 0 '^$' run_line "${options[@]}" \
		'rdma link del rxe_a; rdma link add mine type rxe netdev veth_a; ./writer none 1 1'
}

traffic_outlives_its_device() {
	says 0 '^$' run_line --require-traffic './writer none 1 1; rdma link del rxe_a'
}

repeats_numbers() {
	local line='./writer lkey 1 1; on b ./writer lkey 1 1'

	says 1 'rxe_a: writer.* QP 17 .*rxe_b: writer.* QP 1017 ' run_line --strict "$line"
	grep -o 'rkey 0x[0-9a-f]* is' "$SCRATCH/said" >first
	says 1 rkey run_line --strict "$line"
	expect_eq "the keys of a second run" "$(grep -o 'rkey 0x[0-9a-f]* is' "$SCRATCH/said")" "$(<first)"
	expect_eq "the different keys" "$(sort -u first | wc -l)" 2
}

step "the programs are compiled" build
test_case "--loss reaches RoCE within a host, and spares TCP" loses_within_a_host
test_case "--loss takes single packets there" loses_single_packets
test_case "--delay reaches it" delays_within_a_host
test_case "--rate reaches it" limits_within_a_host
test_case "--pcap has each packet once" captures_each_packet_once
test_case "--pcap has a multicast packet once" captures_multicast_once
test_case "a fault counts a host's own packets alike with it" counts_own_packets_once
test_case "a fault that never fired fails the run" unfired_rules
test_case "each crash is named, with its host" names_deaths
test_case "so is that of a process that has changed its user" names_the_death_of_another_user
test_case "a core file is written as its limit says" writes_core_files
test_case "a crash with a device open breaks a rule of --strict" crash_is_a_rule
test_case "a kill for memory is named" names_lack_of_memory
test_case "a timeout lists failed QPs and wait_for" explains_a_timeout
test_case "failures are counted beyond the limit of the kernel's log" counts_more_than_the_log
test_case "a test of RDMA that moves no packet is told so" notices_no_traffic
for driver in ferroce c; do
	test_case "--require-traffic, $driver" requires_traffic "$driver"
done
test_case "traffic counts after its device is deleted" traffic_outlives_its_device
test_case "QP numbers and keys differ between hosts, and not between runs" repeats_numbers

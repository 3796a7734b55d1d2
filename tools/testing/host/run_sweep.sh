#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# shellcheck source-path=SCRIPTDIR disable=SC2016
#
# `ferroce sweep`, the faults of posts and of rdma_cm that it needs, and `--report`.

source "$(dirname "$0")/lib/cases.sh"
source "$(dirname "$0")/lib/lines.sh"
source "$(dirname "$0")/lib/tarball.sh"

RPING='on b rping -s -C 3 & wait_for is_listening b 7174; rping -c -a 10.0.0.2 -C 3'

sweep() {
	"${FERROCE[@]}" sweep "$@"
}

build() {
	compile unchecked
	compile mistakes -lrdmacm -pthread
}

# field EXPRESSION: of the report `r` in report.json.
field() {
	python3 -c "import json; r = json.load(open('report.json')); print($1)"
}

finds_an_unchecked_call() {
	says 1 "\[1/[0-9]+\] .*crashed +a reg_mr nth=1" sweep --timeout "$PATIENCE" ./unchecked wrong "it's" >out
	prints "^crashed after the fault 'a reg_mr nth=1'
    called at +main +$(at the-registration unchecked.c).*crashed at +main +$(at the-use unchecked.c)  Repeat it with: ($LINE)$NL${NL}[0-9]+ faults: [0-9]+ handled, 1 crashed, 0 hung, 0 reported$" \
		cat out
	says 139 "crashed at +main" "${AS_USER[@]}" sh -c "$(sed -n 's/^  Repeat it with: //p' out)"
}

finds_nothing_in_the_twin() {
	sweep --jobs=1 --each Stack --timeout "$PATIENCE" -- ./unchecked >out 2>progress
	prints '^[0-9]+ faults: [0-9]+ handled, 0 crashed, 0 hung, 0 reported$' cat out
	for fault in open_device alloc_pd create_cq create_qp modify_qp reg_mr post_send send 'event CQ_ERR'; do
		grep -q "handled  a $fault nth=1" progress
	done
}

# The program takes for granted that its post has succeeded, and waits for the completion.
finds_a_hang() {
	says 1 'hung +a post_send nth=1' sweep --timeout 4 ./mistakes send_length right >out
	prints "hung after the fault 'a post_send nth=1'.*stopped at .* send_length " cat out
}

needs_a_program_that_passes() {
	says 125 'key-swapped.*must pass with --strict' sweep ./mistakes key_swapped wrong
	says 125 'no call of RDMA' sweep true
	says 125 '^ferroce: --pcap is for one run' sweep --pcap out ./unchecked
	says 125 "^ferroce: --fault 'z drop': there is no host" sweep --fault 'z drop' ./unchecked
}

fails_a_post() {
	says 2 '^unchecked: post_send' run --fault 'a post_send' ./unchecked
	says 2 '^unchecked: post_send' run_line './unchecked; fault a post_send errno=EINVAL; ./unchecked'
	says 2 'wr_complete' run --fault 'a post_send' ./mistakes extended right
	says 2 'post_recv' run --fault 'a post_recv' ./mistakes deregistered right
}

# fails_a_step RULE REGEX: rping tells of the event.
fails_a_step() {
	run_line --fault "$1" "${RPING/rping -c/timeout 20 rping -c} || true" 2>out
	prints "$2" cat out
}

reports_a_mistake() {
	expect_status 1 run --strict --fault 'a drop nth=999 opcode=SEND' --allow unfired --report report.json \
		./mistakes missing_fence wrong
	expect_eq "the ending" "$(field 'r["format"], r["status"], r["ending"]')" "1 1 {'how': 'exited', 'status': 0}"
	expect_eq "the rules" "$(field 'r["rules"]')" "{'missing-fence': 1}"
	expect_eq "the faults" "$(field '[(f["matched"], f["fired"]) for f in r["faults"]]')" "[(0, 0)]"
	expect_eq "the hosts" "$(field '[(t["host"], t["sent_packets"] > 0) for t in r["traffic"]]')" \
		"[('a', True), ('b', False)]"
	expect_eq "the event" "$(field '[(e["type"], e["rule"], e["qp"], [s["role"] for s in e["stacks"]]) for e in r["events"]]')" \
		"[('mistake', 'missing-fence', 17, ['posted', 'read_posted'])]"
	prints "/$(at missing_fence mistakes.c)" field \
		'next("%(file)s:%(line)d" % f for f in r["events"][0]["stacks"][0]["frames"] if f["function"] == "missing_fence")'
}

reports_other_endings() {
	expect_status 1 run --report report.json false
	expect_eq "the ending" "$(field 'r["ending"], r["rules"]')" "{'how': 'exited', 'status': 1} {}"
	expect_status 124 "${FERROCE[@]}" run --timeout 0.5 --report report.json sleep 100
	expect_eq "the ending" "$(field 'r["ending"]["how"]')" timed_out
	says 125 'cannot write none/report.json' run --report none/report.json true
}

step "the programs are compiled" build
test_case "an unchecked ibv_reg_mr is found, with its line" finds_an_unchecked_call
test_case "nothing is found in its twin" finds_nothing_in_the_twin
test_case "a hang is found" finds_a_hang
test_case "the program must pass first" needs_a_program_that_passes
test_case "a post fails" fails_a_post
test_case "an address is not resolved" fails_a_step 'a resolve_addr' 'RDMA_CM_EVENT_ADDR_ERROR, error -110'
test_case "a route is not resolved" fails_a_step 'a resolve_route errno=EHOSTUNREACH' 'RDMA_CM_EVENT_ROUTE_ERROR, error -113'
test_case "a connection is rejected" fails_a_step 'a connect' 'RDMA_CM_EVENT_REJECTED, error 28'
test_case "the server disconnects" fails_a_step 'b disconnect' 'client DISCONNECT EVENT'
test_case "the client disconnects" fails_a_step 'a disconnect' 'server DISCONNECT EVENT'
test_case "--report has a mistake, with its stacks" reports_a_mistake
test_case "--report tells how a run ended" reports_other_endings

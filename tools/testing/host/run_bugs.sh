#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# shellcheck source-path=SCRIPTDIR disable=SC2016
#
# What `ferroce run` tells of a program's bugs: strict mode, faults and stalls.

source "$(dirname "$0")/lib/cases.sh"
source "$(dirname "$0")/lib/tarball.sh"

NL=$'\n'
LINE="[^$NL]*"
# As the writer prints them.
REM_ACCESS_ERR=10
WR_FLUSH_ERR=5

said() {
	grep -cE "$1" "$SCRATCH/said" || true
}

# completions FILE
completions() {
	grep -v ^QP "$1" | xargs
}

first_qp() {
	sed -n '/^QP /{s///p;q}' "$1"
}

reports_a_mistake() {
	says 1 "^ferroce: strict: key-swapped: rxe_b: writer\[[0-9]+\] RC QP ([0-9]+) wr_id 0x1
    $LINE
    posted at +write_once $LINE
 +main $LINE
    On hardware: $LINE
    Cure: $LINE$NL" run --strict on b ./writer lkey 1 1 >out
	expect_eq "the QP" "${BASH_REMATCH[1]}" "$(first_qp out)"
	expect_eq "the totals" "$(said 'key-swapped was broken once')" 1
}

# The program goes on only when the report is in the file.
# shellcheck disable=SC2094
reports_at_once() {
	expect_status 1 run_line --strict './writer lkey 1 1; wait_for grep -q Cure: live; touch seen' 2>live
	test -e seen
}

folds_repeats() {
	says 1 'key-swapped was broken 160 times' run_line --strict \
		'./writer lkey 80 1; ./writer lkey 80 1' >/dev/null
	expect_eq "the reports" "$(said 'strict: key-swapped: ')" 1
}

is_allowed() {
	run --strict --allow Key_Swapped,delay --allow missing-fence ./writer lkey 1 1 2>"$SCRATCH/said"
	expect_eq "the reports" "$(said strict:)" 0
}

shows_errors() {
	says 0 "^ferroce: rxe_a: RC QP $LINE failed: $LINE does not cover.*ferroce: 2 more like: " \
		run --strict ./writer range 3 1 >out
	expect_eq "the completions" "$(completions out)" "1:$REM_ACCESS_ERR 1:$REM_ACCESS_ERR 1:$REM_ACCESS_ERR"
	expect_eq "the times that it is shown" "$(said '^ferroce: rxe_a: .*does not cover')" 1
}

outlives_the_device() {
	says 1 'key-swapped was broken once' run_line --strict './writer lkey 1 1; /usr/bin/rdma link del rxe_a'
}

fault_options() {
	says 1 "^ferroce: the fault 'b drop nth=5' never fired; it matched 0 times$NL" \
		run --fault 'A send nth=3 status=REM_ACCESS_ERR' --fault 'b drop nth=5' ./writer none 1 4 >out
	expect_eq "the completions" "$(completions out)" "1:0 2:0 3:$REM_ACCESS_ERR 4:$WR_FLUSH_ERR"
}

fault_program() {
	says 0 "^writer: reg_mr: Cannot allocate memory
ferroce: the fault 'a send nth=9 status=LOC_LEN_ERR' never fired; it matched 2 times$" \
		run_line --allow unfired '
		test "$(id -u)" != 0
		fault a send nth=9 status=LOC_LEN_ERR
		./writer none 1 2 >/dev/null
		on b fault "b reg_mr errno=ENOMEM"
		on b ./writer none 1 1 && exit 9
		fault >listed
		setpriv --inh-caps=-all --ambient-caps=-all fault clear
		test -z "$(fault)"'
	expect_eq "the list" "$(<listed)" "fired=0 matched=2 a send nth=9 status=LOC_LEN_ERR
fired=1 matched=1 b reg_mr errno=ENOMEM"
}

# example RULE LINE REGEX: the line's output matches, with the rule given in either way.
example() {
	local end="; fault | grep '^fired=1 '"

	says 0 "$3" run_line --fault "$1" "exec >&2; $2$end"
	says 0 "$3" run_line "exec >&2; fault $1; $2$end"
}

# between_hosts PORT PROGRAM...: a line that runs its server on b and its client on a.
between_hosts() {
	echo "on b ${*:2} >/dev/null 2>&1 & wait_for is_listening b $1; ${*:2} b 2>&1"
}

examples() {
	example 'a send nth=7 status=REM_ACCESS_ERR' './writer none 1 8 | xargs' \
		" 5:0 6:0 7:$REM_ACCESS_ERR 8:$WR_FLUSH_ERR$NL"
	example 'a reg_mr nth=3 errno=ENOMEM' 'for i in 1 2 3 4; do ./writer none 0 0 2>&1 || :; echo $i; done' \
		"^1${NL}2${NL}writer: reg_mr: Cannot allocate memory${NL}3${NL}4$NL"
	example 'b link-down after=1M' \
		"$(between_hosts 18515 ib_write_bw -F -x 1 -s 65536 -n 100 -t 1 -u 10) || on b ibv_devinfo" \
		"Failed status 12: .*ccnt=16$NL.*PORT_DOWN"
	example 'a event CQ_ERR' './writer event 1 0' "${NL}CQ error$NL"
	example 'b drop nth=5' "$(between_hosts 18515 ibv_rc_pingpong -g 1 -n 10 -c)" "${NL}10 iters in "
}

# Without a kernel beside it, the command cannot have booted.
refusals() {
	mkdir -p alone/{bin,lib/ferroce}
	cp -r "$UNPACKED/bin" alone
	cp -r "$UNPACKED"/lib/ferroce/{modules,libferroce.so} alone/lib/ferroce
	says 125 'vmlinux is missing' alone/bin/ferroce run --strict --fault 'a drop' true
	says 125 "--fault 'a send status=OOPS': 'OOPS' is not an error status: .*REM_ACCESS_ERR" \
		alone/bin/ferroce run --fault 'a send status=OOPS' true
	says 125 "no host 'c'; there are: a b" alone/bin/ferroce run --fault 'c drop' true
	says 125 "'oops'.*no such rule; there are: .*key-swapped" alone/bin/ferroce run --strict --allow oops true
	says 125 --strict alone/bin/ferroce run --allow key-swapped true
	says 125 "--strict needs Ferroce's own driver" alone/bin/ferroce shell --driver c --strict
	says 125 "--fault needs Ferroce's own driver" alone/bin/ferroce run --driver c --fault 'a drop' true
}

refusals_in_the_guest() {
	says 125 "fault 'a drop nth=0': '0' is not a whole number.*no host 'c'; there are: a b" \
		run_line 'fault a drop nth=0 || fault c drop'
	says 125 "fault needs Ferroce's own driver" run --driver c fault a drop
}

explains_a_timeout() {
	says 124 "^ferroce: the program did not end within 8s
ferroce: rxe_b: writer\[[0-9]+\] RC QP ([0-9]+) \(peer 10.0.0.2 QP [0-9]+\) has waited [0-9.]+ s for a receive at the peer
    send queue 1 of 15, receive queue 0 of 15, send CQ 0 of 31, receive CQ 0 of 31
ferroce: host b: writer\[[0-9]+\], thread [0-9]+
    stopped at .* main $LINE$" \
		"${FERROCE[@]}" run --timeout 8 on b ./writer hang 1 1 >out
	expect_eq "the QP" "${BASH_REMATCH[1]}" "$(first_qp out)"
}

step "the program is compiled" cc -o writer "$HOST_LIB/writer.c" -libverbs
test_case "--strict is silent on a correct program" says 0 '^$' run --strict ./writer none 2 20
test_case "without it, so is a mistake" says 0 '^$' run ./writer lkey 1 1
test_case "--strict reports a mistake, and exits with 1" reports_a_mistake
test_case "the program's own failure comes first" says 7 key-swapped run_line --strict './writer lkey 1 1; exit 7'
test_case "a report comes while the program runs" reports_at_once
test_case "repeats are folded, and counted exactly" folds_repeats
test_case "a report outlives its device" outlives_the_device
test_case "--allow switches rules off" is_allowed
test_case "an error is shown with its cause, and fails nothing" shows_errors
test_case "--fault fires, or is named at the end" fault_options
test_case "the program fault adds, lists and clears rules" fault_program
test_case "the manual's five rules work in both ways" examples
test_case "bad rules are refused before the boot" refusals
test_case "the program fault says why it refuses" refusals_in_the_guest
test_case "a timeout says what each QP waits for" explains_a_timeout

#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# shellcheck source-path=SCRIPTDIR disable=SC2016
#
# Each report of `ferroce run` names its line. The scenarios are in lib/mistakes.c.

source "$(dirname "$0")/lib/cases.sh"
source "$(dirname "$0")/lib/lines.sh"
source "$(dirname "$0")/lib/tarball.sh"

# is_reported SCENARIO RULE TEXT [REGEX]: the post's line is named, and REGEX follows.
is_reported() {
	says 1 "ferroce: strict: $2: $LINE$NL    $LINE$3$LINE
    posted at +$1 +$(at "$1" mistakes.c).*${4:-}" run --strict ./mistakes "$1" wrong
	is_silent ./mistakes "$1"
}

# is_reported_for_qp SCENARIO RULE MARK: a mistake that is in no request.
is_reported_for_qp() {
	says 1 "ferroce: strict: $2: $LINE$NL$LINE
    QP modified at +[a-z_]+ +$(at "$3" scenario.h)" run --strict ./mistakes "$1" wrong
	is_silent ./mistakes "$1"
}

running_out_is_told() {
	says 0 "UD QP [0-9]+: has dropped a datagram" run --strict ./mistakes runs_out wrong
	is_silent ./mistakes runs_out
}

# is_let_down SCENARIO LIBERTY: only strict mode takes the liberty.
is_let_down() {
	expect_status 3 run --strict ./mistakes "$1" wrong
	run --strict --allow "$2" ./mistakes "$1" wrong
	run ./mistakes "$1" wrong
	is_silent ./mistakes "$1"
}

failed_request() {
	says 0 "RC QP $LINE failed: $LINE$NL    posted at +key_swapped +$(at key_swapped mistakes.c)" \
		run --strict --allow key-swapped --fault 'a send status=LOC_LEN_ERR' ./mistakes key_swapped right
}

whole_stack() {
	says 1 "posted at +key_swapped +$(at key_swapped mistakes.c) +run_scenario +scenario.h:[0-9]+
 +main +$(at main mistakes.c)    On hardware" run --strict ./mistakes key_swapped wrong
}

# crashes OPTION...
crashes() {
	says 139 "died of SIGSEGV$LINE$NL    crashed at +crash +$(at crash mistakes.c).* main " \
		run "$@" ./mistakes crash wrong
}

allowed_in_a_function() {
	says 0 '^$' run --strict --allow mtu-mismatch:known_bug ./mistakes two_sites right
	says 1 "posted at +two_sites +$(at two_sites mistakes.c).*mtu-mismatch was broken once" \
		run --strict --allow 'MTU_Mismatch: known_bug()' ./mistakes two_sites wrong
	says 1 'mtu-mismatch was broken 4 times' run --strict --allow path-mtu:known_bug ./mistakes two_sites wrong
	expect_status 0 run_line --strict --allow crash:crash '! ./mistakes crash wrong'
}

LOAD='import ctypes, sys
arguments = (ctypes.c_char_p * 3)(b"", b"key_swapped", b"wrong")
ctypes.CDLL("./libmistakes.so").main(3, arguments)'

in_a_loaded_library() {
	cc -g -O2 -shared -fPIC -o libmistakes.so mistakes.c -libverbs -lrdmacm
	says 1 "posted at +key_swapped +$(at key_swapped mistakes.c)" run --strict python3 -c "$LOAD"
	run --strict --allow key-swapped:libmistakes python3 -c "$LOAD"
}

in_cplusplus() {
	cp "$HOST_LIB/caller.cc" .
	c++ -g -O2 -o caller caller.cc -libverbs
	says 0 "called at +rpc::Channel::open\(int\) +$(at the-call caller.cc) +rpc::connect\(rpc::Channel&\) +$(
		at the-caller caller.cc) +main " run --strict ./caller
}

# The tree has a Rust compiler, and the guest then needs the tree's libraries too.
in_rust() {
	local in_tree=("$VM/enter" --bind "$PROJECT" /mnt env -C /mnt)

	cp "$HOST_LIB/caller.rs" .
	"${in_tree[@]}" rustc -g -O -o rust_caller caller.rs
	says 0 "called at +caller::Channel::open +$(at the-call caller.rs) +caller::connect +$(at the-caller caller.rs)" \
		"${in_tree[@]}" /ferroce/build/dist/bin/ferroce run --timeout "$PATIENCE" --strict ./rust_caller
}

without_debug_information() {
	cc -o plain mistakes.c -libverbs -lrdmacm
	says 1 'posted at +key_swapped +plain\+0x[0-9a-f]+' run --strict ./plain key_swapped wrong
	cc -g -O2 -o optimized mistakes.c -libverbs -lrdmacm
	strip -o stripped optimized
	says 1 'posted at +\? +stripped\+(0x[0-9a-f]+)' run --strict ./stripped key_swapped wrong
	addr2line --inlines --exe optimized "${BASH_REMATCH[1]}" >places
	prints "$(at key_swapped mistakes.c)" sed 's/ (discriminator.*//' places
}

of_a_deleted_program() {
	says 1 "posted at +key_swapped +$(at key_swapped mistakes.c)" run_line --strict --private-tmp \
		'cp mistakes /tmp/gone; /tmp/gone key_swapped wrong; rm /tmp/gone'
}

# with_sanitizer NAME: the sanitizer has nothing to say of the library.
with_sanitizer() {
	cc -g "-fsanitize=$1" -o sanitized mistakes.c -libverbs -lrdmacm
	ASAN_OPTIONS=detect_leaks=0 says 1 "posted at +key_swapped +$(at key_swapped mistakes.c)" \
		run --strict ./sanitized key_swapped wrong
	not grep Sanitizer "$SCRATCH/said"
}

# hangs SCENARIO REGEX OPTION...: the limit leaves a slow machine time to reach the hang.
hangs() {
	says 124 "$2" "${FERROCE[@]}" run --timeout 3 "${@:3}" ./mistakes "$1" wrong
	run "${@:3}" ./mistakes "$1" right
}

step "the scenarios are compiled" compile mistakes -lrdmacm -pthread
test_case "completions that lie unpolled" is_reported unpolled send-queue-overflow "have not been polled"
test_case cq-overflow is_reported cq_overflow cq-overflow "found the CQ full"
test_case "a buffer changed at once" is_reported changed_at_once buffer-changed "changed before it"
test_case "a buffer changed before the poll" is_reported changed_before_poll buffer-changed "was polled"
test_case key-swapped is_reported key_swapped key-swapped "is a region's lkey"
test_case "a request of ibv_wr_*" is_reported extended key-swapped "is a region's lkey"
test_case too-many-reads is_reported too_many_reads too-many-reads "in flight" \
	"QP modified at +to_rts +$(at to-rts scenario.h)"
test_case missing-fence is_reported missing_fence missing-fence "is filling" \
	"READ posted at +missing_fence +$(at the-read mistakes.c)"
test_case region-deregistered is_reported deregistered region-deregistered "was deregistered" \
	"deregistered at +deregistered +$(at the-deregistration mistakes.c)"
test_case ah-destroyed is_reported ah_destroyed ah-destroyed "was destroyed" \
	"destroyed at +ah_destroyed +$(at the-destruction mistakes.c)"
test_case datagram-too-long is_reported too_long datagram-too-long "1025 bytes"
test_case no-grh-room is_reported no_grh_room no-grh-room "not the GRH"
test_case receive-too-short is_reported too_short receive-too-short "50 bytes are too few"
test_case no-receive is_reported no_receive no-receive "first receive"
test_case "running out of receives is told, and is no mistake" running_out_is_told
test_case path-mtu is_reported_for_qp path_mtu path-mtu to-rtr
test_case mtu-mismatch is_reported mtu_mismatch mtu-mismatch "the peer's is 512"
test_case "a failed completion has no opcode" is_let_down failed_opcode bare-completions
test_case "a WRITE's completion has no length" is_let_down send_length bare-completions
test_case "a connection's completion has no sender" is_let_down source_qp bare-completions
test_case "completions go with their QP" is_let_down outlives_qp purged-completions
test_case "a request that fails" failed_request
test_case "the stack runs from the post to main" whole_stack
test_case "a crash in strict mode" crashes --strict
test_case "a crash without it" crashes
test_case "--allow RULE:FUNCTION" allowed_in_a_function
test_case "a library that is loaded by dlopen" in_a_loaded_library
test_case C++ in_cplusplus
test_case Rust in_rust
test_case "without debug information" without_debug_information
test_case "a program that is deleted at once" of_a_deleted_program
test_case AddressSanitizer with_sanitizer address
test_case ThreadSanitizer with_sanitizer thread
test_case "a thread can be cancelled within the library" is_silent ./mistakes cancelled
test_case "a stall" hangs stall \
	"a receive at the peer.*posted at +stall +$(at stall mistakes.c).*stopped at .* stall +$(at the-wait mistakes.c)" --strict
test_case "a CQ that is armed too late" hangs armed_late \
	"receive CQ was armed after a completion.*ibv_get_cq_event.* armed_late +$(at armed_late mistakes.c)"
test_case "a CQ's event that is not acknowledged" hangs cq_event \
	"cq_event +$(at cq_event mistakes.c).*never acknowledged: ibv_destroy_cq"
test_case "an event of rdma_cm that is not acknowledged" hangs cm_event \
	"cm_event +$(at cm_event mistakes.c).*never acknowledged: rdma_destroy_id"
test_case "threads that are alike are folded" hangs threads "5 threads alike.* idle +$(at threads mistakes.c)"

# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash source-path=SCRIPTDIR
#
# Sourcing this starts a test: it loads the driver, proves that it is the right
# one, and arranges the KTAP plan and the clean-up. See Documentation/testing.rst.

CASE_FOLDER=/tmp
SHOWN_LINES=+1
source "${BASH_SOURCE[0]%/*}/lib/all.sh"
source "${BASH_SOURCE[0]%/*}/lib/ktap.sh"

# Straight to the file, so that a daemon left behind holds up nothing.
log_to() {
	("${@:2}") </dev/null &>"$1"
}

check_after_case() {
	in_each_guest check_kernel_log
}

# needs MODULE...: loads them. The stock kernel must have them; with another, the case
# is skipped.
needs() {
	modprobe -qa "$@" && return
	[[ ${KERNEL:-stock}${SERIES:-} != stock ]] || fail "cannot load $*" || return
	skip "this kernel lacks $*"
}

# needs_core NAME REASON: skips the case if the module's compat/probe finds that NAME is lacking.
needs_core() {
	[[ " ${LACKING:-} " != *" $1 "* ]] || skip "$2"
}

# reserve_huge_pages COUNT: for as long as the test runs.
reserve_huge_pages() {
	sysctl -qw "vm.nr_hugepages=$1"
	defer sysctl -qw vm.nr_hugepages=0
}

# scaled NUMBER: so much work, or less on a slow kernel.
scaled() {
	echo $(($1 / SLOWDOWN))
}

# test_program PREFIX COMMAND...: runs a program that prints KTAP, such as one
# made with kselftest_harness.h, and reports each of its results as a case.
test_program() {
	local prefix=$1 line results=0 failures=$FAILURES
	shift

	[[ $prefix =~ ${ONLY:-} ]] || return 0
	: >"$CASE_LOG"
	while IFS= read -r line; do
		if [[ $line =~ ^(not )?ok\ [0-9]+\ (.*) ]]; then
			print_result $((${#BASH_REMATCH[1]} > 0)) "$prefix: ${BASH_REMATCH[2]}"
			((++results))
			: >"$CASE_LOG"
		else
			echo "$line" >>"$CASE_LOG"
		fi
	done < <(trap - ERR && "$@" 2>&1 </dev/null)

	if ! wait $! && ((FAILURES == failures)) || ((results == 0)); then
		print_result 1 "$prefix: the program runs to its end"
	fi
	if ! check_after_case &>"$CASE_LOG"; then
		print_result 1 "$prefix: the kernel does not warn"
	elif [[ ${VERBOSE:-} ]] || ((FAILURES > failures)); then
		print_case_log
	fi
}

clean_up() {
	run_deferred && unload_driver && check_after_case
}

finish() {
	end_test $? clean_up
	exit $((FAILURES > 0))
}

start_test finish
in_each_guest load_and_check_driver

# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Failing, waiting, cleaning up, and the kernel's log.

# How many times slower than the stock kernel this one is.
: "${SLOWDOWN:=1}"
# Seconds that a condition or a program is given. Set it for one call with
# `PATIENCE=300 pair ...`.
: "${PATIENCE:=$((60 * SLOWDOWN))}"

fail() {
	echo "FAIL: $*" >&2
	return 1
}

# expect_eq WHAT ACTUAL EXPECTED
expect_eq() {
	[[ $2 == "$3" ]] || fail "$1 is '$2', not '$3'"
}

# prints REGEX COMMAND...: whether COMMAND succeeds and its output matches.
prints() {
	local output

	output=$("${@:2}") && [[ $output =~ $1 ]]
}

# not COMMAND...: unlike `!`, this stops a script under `set -e`.
not() {
	! "$@"
}

# wait_for COMMAND...: repeats COMMAND until it succeeds.
wait_for() {
	local deadline=$((SECONDS + PATIENCE))

	until "$@"; do
		((SECONDS < deadline)) || fail "waited $PATIENCE s for: $*" || return
		sleep 0.1
	done
}

DEFERRED=()

# defer COMMAND...: runs COMMAND when the case ends or, outside one, the test.
defer() {
	DEFERRED=("${*@Q}" "${DEFERRED[@]}")
}

# For a subshell, which must leave its parent's clean-up alone.
forget_deferred() {
	DEFERRED=()
}

# Runs the deferred commands, last first. Fails if any of them does.
run_deferred() {
	local commands=("${DEFERRED[@]}") command status=0

	forget_deferred
	for command in "${commands[@]}"; do
		eval "$command" || fail "clean-up: $command" || status=1
	done
	return "$status"
}

# What shows in the kernel's log that it has warned, as an extended regular expression.
KERNEL_WARNING='WARNING:|BUG:|Oops|Call Trace|UBSAN:|panicked at|blocked for more than'
KERNEL_WARNING+='|detected stall|waiting for [^ ]+ to become free|ref_tracker:'

# Prints and clears the kernel's log. Fails if it holds a warning or, if STRICT is set, a
# report that is not a known mistake.
check_kernel_log() {
	local log

	log=$(dmesg --read-clear) || return
	[[ -z $log ]] || echo "$log"
	[[ ! $log =~ $KERNEL_WARNING ]] || fail "the kernel warned: ${BASH_REMATCH[0]}" || return
	[[ -z ${STRICT:-} ]] || check_reports "$log"
}

# check_reports LOG
check_reports() {
	local unknown

	unknown=$(grep ': strict: ' <<<"$1" |
		grep -vEf <(grep '^[^#]' "$RDMA_LIB/../known_mistakes")) || return 0
	fail "strict mode reported: $unknown"
}

# Logs the stacks of blocked tasks and of busy CPUs.
dump_stacks() {
	echo _wl >/proc/sysrq-trigger
}

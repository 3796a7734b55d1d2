# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash source-path=SCRIPTDIR
#
# Sourcing this starts a test that runs on the host, and boots its own guests.

HOST_LIB=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
source "$HOST_LIB/../../vm/common.sh"
source "$HOST_LIB/../../selftests/rdma/lib/basics.sh"
# The tests call make as a user would, not as a part of `make test`.
unset MAKEFLAGS MAKELEVEL BASE CMD DIR DRIVER PEER TESTS FERROCE_KERNEL KERNEL_SERIES

SCRATCH=$(mktemp -d)
CASE_FOLDER=$SCRATCH
SHOWN_LINES=60
# shellcheck source=tools/testing/selftests/rdma/lib/ktap.sh
source "$HOST_LIB/../../selftests/rdma/lib/ktap.sh"

# Through a pipe, so that a program which opens /dev/stdout again does not empty the file.
log_to() {
	("${@:2}") </dev/null 2>&1 | cat >"$1"
}

# The machine's kernel is not under test.
check_after_case() {
	true
}

# expect_status STATUS COMMAND...
expect_status() {
	local status=0

	"${@:2}" || status=$?
	expect_eq "the exit status" "$status" "$1"
}

# says STATUS REGEX COMMAND...: it ends with that status, and its errors match.
says() {
	expect_status "$1" "${@:3}" 2>"$SCRATCH/said" && prints "$2" cat "$SCRATCH/said" && return
	fail "it said: $(<"$SCRATCH/said")"
}

finish() {
	end_test $? run_deferred
	rm -rf "$SCRATCH"
	exit $((FAILURES > 0))
}

start_test finish

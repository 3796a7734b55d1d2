# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Runs a test's cases and prints KTAP, in a guest or on the machine. It needs basics.sh, and
# from whoever sources it:
#
#   CASE_FOLDER         a folder for the current case's files
#   SHOWN_LINES         how much of a case's output is shown, as tail's -n takes it
#   log_to FILE CMD...  runs CMD in a subshell, with no input and all its output in FILE
#   check_after_case    fails the case that has just ended, if it has done harm

set -Eeuo pipefail
shopt -s inherit_errexit

KSFT_SKIP=4
CASES=0
FAILURES=0
CASE_LOG=$CASE_FOLDER/case.log
SKIP_REASON=$CASE_FOLDER/skip-reason

# test_case NAME COMMAND...: runs COMMAND in a subshell under `set -e`, if ONLY matches NAME.
# The case fails if COMMAND or its clean-up does.
test_case() {
	[[ $1 =~ ${ONLY:-} ]] || return 0
	run_case "$@"
}

# step NAME COMMAND...: a case on which the later ones build. It runs whatever ONLY is, and
# its failure ends the test.
step() {
	local failures=$FAILURES

	run_case "$@"
	# The failure has been counted, and gives the test its status.
	((FAILURES == failures)) || exit 0
}

# skip REASON: ends the case, which is counted as skipped.
skip() {
	echo "$*" >"$SKIP_REASON"
	exit "$KSFT_SKIP"
}

# skip_case NAME REASON: in place of a case that cannot even start.
skip_case() {
	test_case "$1" skip "$2"
}

# run_case NAME COMMAND...
run_case() {
	local status directive

	: >"$SKIP_REASON"
	set +e
	trap - ERR
	log_to "$CASE_LOG" run_until_error "${@:2}"
	status=$?
	set -e
	trap explain_error ERR

	directive=''
	if [[ $status == "$KSFT_SKIP" && -s $SKIP_REASON ]]; then
		status=0
		directive=" # SKIP $(<"$SKIP_REASON")"
	fi
	check_after_case &>>"$CASE_LOG" || status=1
	print_result "$status" "$1$directive"
}

# Only for a subshell, whose options and traps it takes over.
run_until_error() {
	set -e
	forget_deferred
	trap explain_error ERR
	trap 'run_deferred || exit 1' EXIT
	"$@"
}

explain_error() {
	echo "# status $? at ${BASH_SOURCE[1]##*/}:${BASH_LINENO[0]}: $BASH_COMMAND" >&2
}

# awk ends an unfinished last line, which would otherwise swallow the result.
print_case_log() {
	tail -n "$SHOWN_LINES" "$CASE_LOG" | awk '{ print "# " $0 }'
}

# print_result STATUS NAME: after the log, if it is a failure.
print_result() {
	((++CASES))
	if [[ $1 != 0 || ${VERBOSE:-} ]]; then
		print_case_log
	fi
	if [[ $1 == 0 ]]; then
		echo "ok $CASES $2"
	else
		((++FAILURES))
		echo "not ok $CASES $2"
	fi
}

# start_test COMMAND: runs COMMAND when the script exits.
start_test() {
	echo "KTAP version 1"
	# shellcheck disable=SC2064
	trap "$1" EXIT
	trap explain_error ERR
}

# end_test STATUS COMMAND...: takes the script's status, cleans up with COMMAND, and prints
# the plan.
end_test() {
	trap - ERR
	: >"$CASE_LOG"
	(($1 == 0)) || print_result 1 "the test runs to its end"
	"${@:2}" &>"$CASE_LOG" || print_result 1 "everything is cleaned up"
	echo "1..$CASES"
}

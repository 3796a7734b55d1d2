#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The case runner, which the guest tests share, reports what has really happened.

# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib/cases.sh"

# gives STATUS RESULTS SCRIPT [ONLY]: RESULTS are the script's lines that are not comments,
# joined by "; ".
gives() {
	local output

	echo "source ${HOST_LIB@Q}/cases.sh; $3" >"$SCRATCH/test.sh"
	output=$(ONLY=${4:-} expect_status "$1" bash "$SCRATCH/test.sh" 2>&1)
	output=$(grep -v '^#' <<<"$output")
	expect_eq "the KTAP" "${output//$'\n'/; }" "KTAP version 1; $2"
}

test_case "a case ends at its first error, and the next one runs" gives 1 "not ok 1 a; ok 2 b; 1..2" \
	'f() { false; true; }; test_case a f; test_case b true'
test_case "a skip has its reason" gives 0 "ok 1 a # SKIP no disk; ok 2 b # SKIP no net; 1..2" \
	'test_case a skip no disk; skip_case b "no net"'
test_case "status 4 alone is no skip" gives 1 "ok 1 a # SKIP why; not ok 2 b; 1..2" \
	'test_case a skip why; test_case b exit 4'
test_case "output without a newline hides no result" gives 1 "not ok 1 a; 1..1" \
	'f() { printf text; exit 1; }; test_case a f'
test_case "a failed case is cleaned up, into its log" gives 1 "not ok 1 a; ok 2 b; 1..2" \
	"f() { defer touch ${SCRATCH@Q}/clean; defer echo text; false; }
	test_case a f; test_case b rm ${SCRATCH@Q}/clean"
test_case "a case fails if its clean-up does" gives 1 "not ok 1 a; 1..1" 'test_case a defer false'
test_case "the test's own clean-up runs once, at its end" gives 1 \
	"ok 1 a; not ok 2 everything is cleaned up; 1..2" 'defer false; test_case a true'
test_case "a failed step ends the test" gives 1 "not ok 1 a; 1..1" 'step a false; test_case b true'
test_case "an error outside a case is counted" gives 1 "not ok 1 the test runs to its end; 1..1" \
	'false; test_case a true'
test_case "ONLY picks cases, and leaves out no step" gives 0 "ok 1 a; ok 2 c; 1..2" \
	'step a true; test_case b false; test_case c true' '^c'

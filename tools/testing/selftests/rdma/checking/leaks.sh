#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The tests before this one, in the same boot, have leaked nothing, and the checks were
# still on at their end.

# shellcheck source=tools/testing/selftests/rdma/lib.sh
source "$(dirname "$0")/../lib.sh"

KMEMLEAK=/sys/kernel/debug/kmemleak

# It reports only what is five seconds old, and unchanged since the scan before.
nothing_has_leaked() {
	unload_driver
	echo scan >"$KMEMLEAK"
	sleep 6
	echo scan >"$KMEMLEAK"
	expect_eq "what kmemleak found" "$(<"$KMEMLEAK")" ""
}

test_case "lockdep is still on" grep 'debug_locks: *1' /proc/lockdep_stats
test_case "kmemleak finds nothing after unloading" nothing_has_leaked

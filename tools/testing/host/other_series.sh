#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The core tests pass on Debian's kernel of each tried series, with the module built
# from its headers.
#
# Slow: builds the module for each, and boots it

# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib/cases.sh"

core_passes() {
	export KERNEL_SERIES=$1
	make -C "$CHECKOUT" programs module
	"$CHECKOUT/tools/testing/runner/run" --results "$CHECKOUT/build/results-$1.ktap" core
}

own_crates_are_preferred() {
	says 0 "with its own Rust crates" "$VM/enter" tools/packaging/build /usr/src/kernel-build /tmp/module
}

test_case "a kernel that has its Rust metadata needs no carried crates" own_crates_are_preferred
for series in "${TRIED_SERIES[@]}"; do
	test_case "the core set on Linux $series" core_passes "$series"
done

#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The module builds for arm64 with 64 KiB pages, where ATOMIC_WRITE is a
# store-release, and the basic guest tests pass there.
#
# Slow: builds a kernel

# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib/cases.sh"

export FERROCE_KERNEL=arm64
GUEST_TESTS=(atomic_write sizes standard_tools)
OBJECT=build/module/rdma_rxe.ko
# The kernel's Rust atomics are calls to C.
HELPER=rust_helper_atomic64_set_release

# calls_from FUNCTION: the atomic operations that it calls, inlined or not.
calls_from() {
	"$VM/enter" llvm-objdump --reloc --section=.rela.text "$OBJECT" |
		awk '/R_AARCH64_(CALL|JUMP)26 +rust_helper_atomic/ { print "0x" $1, $3 }' >"$SCRATCH/calls"
	cut -d' ' -f1 "$SCRATCH/calls" |
		"$VM/enter" llvm-symbolizer --obj="$OBJECT" --inlines --output-style=JSON |
		paste "$SCRATCH/calls" - | awk -v name="$1" '$0 ~ name { print $2 }' | sort -u
}

stores_with_release() {
	# It reads a flag of the key first, and then stores the word.
	expect_eq "what ATOMIC_WRITE calls" "$(calls_from atomic_write | xargs)" "$HELPER rust_helper_atomic_i8_read"
	prints $'\tstlr\tx1, \\[x0\\]' \
		"$VM/enter" llvm-objdump --disassemble-symbols="$HELPER" /usr/src/kernel-build/vmlinux
}

is_arm64_with_large_pages() {
	prints '^aarch64.*KernelPageSize: +64 kB' \
		"$VM/boot" 'uname -m; grep -m1 KernelPageSize /proc/self/smaps'
}

# Reports the guest tests' cases as this test's own.
run_guest_tests() {
	"$CHECKOUT/tools/testing/runner/run" --results "$SCRATCH/results" --only "${ONLY:-}" \
		"${GUEST_TESTS[@]}" >/dev/null || ((++FAILURES))
	while IFS= read -r line; do
		if [[ $line =~ ^\ \ ((not )?ok)\ [0-9]+\ (.*) ]]; then
			echo "${BASH_REMATCH[1]} $((++CASES)) ${BASH_REMATCH[3]}"
		else
			echo "# $line"
		fi
	done <"$SCRATCH/results"
}

step "the module and the test programs build" make -C "$CHECKOUT" KERNEL=arm64 module programs
test_case "ATOMIC_WRITE is a store-release" stores_with_release
step "the guest is arm64, with 64 KiB pages" is_arm64_with_large_pages
run_guest_tests

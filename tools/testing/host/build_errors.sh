#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# `make` refuses a kernel that it cannot build for in one sentence, which names
# the cause and the cure.

# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib/cases.sh"

STOCK=$TREE/usr/src/kernel-build

# refuses REGEX KDIR [BWRAP-OPTION...]: in the tree, which has the right tools.
refuses() {
	local message

	message=$(not "$VM/enter" "${@:3}" make --no-print-directory KDIR="$2" 2>&1)
	message=$(grep -v '^make: \*\*\*' <<<"$message")
	[[ $message =~ $1 && $message != *$'\n'* ]] || fail "it said: $message"
}

# refuses_kernel REGEX RELEASE SED-SCRIPT [BWRAP-OPTION...]: a build tree with the
# stock configuration, edited by the script.
refuses_kernel() {
	local kdir

	kdir=$(mktemp -d -p "$SCRATCH")
	mkdir -p "$kdir"/{include/config,rust}
	touch "$kdir"/rust/{libkernel.rmeta,bindgen_parameters}
	echo "$2" >"$kdir/include/config/kernel.release"
	sed "$3" "$STOCK/.config" >"$kdir/.config"
	refuses "$1" /mnt --ro-bind "$kdir" /mnt "${@:4}"
}

without_package() {
	sed '/^Package: flex$/,/^$/d' "$TREE/var/lib/dpkg/status" >"$SCRATCH/status"
	refuses "run 'sudo apt install flex'" \
		"/lib/modules/$(<"$STOCK/include/config/kernel.release")/build" \
		--ro-bind "$SCRATCH/status" /var/lib/dpkg/status
}

"$VM/setup"
test_case "no kernel" refuses "holds no built kernel: set KDIR" /nowhere
test_case "no headers" refuses "install linux-headers-7.3.99" /lib/modules/7.3.99/build
test_case "no headers, and too old" refuses "6.1.0 is not supported" /lib/modules/6.1.0/build
test_case "another version" refuses_kernel "6.12.1 is not supported: boot" 6.12.1 ''
test_case "a version with the same start" refuses_kernel "7.30.0 is not supported" 7.30.0 ''
test_case "no Rust" refuses_kernel "without CONFIG_RUST: use" 7.3.0 /^CONFIG_RUST=/d
test_case "no RDMA" refuses_kernel "without CONFIG_INFINIBAND" 7.3.0 /^CONFIG_INFINIBAND/d
test_case "another rustc" refuses_kernel "built with 'rustc 9.*here is 'rustc 1.*: install" 7.3.0 \
	's/"rustc 1/"rustc 9/'
test_case "no metadata" refuses_kernel "no Rust metadata: set KDIR" 7.3.0 '' --tmpfs /mnt/rust
test_case "a missing package" without_package

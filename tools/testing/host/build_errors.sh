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
	[[ $message =~ $1 && $(wc -l <<<"$message") == "${LINES_SAID:-1}" ]] || fail "it said: $message"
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

# with_program NAME SCRIPT REGEX: refuses a kernel without Rust when that program is the script.
with_program() {
	printf '#!/bin/sh\n%s\n' "$2" | install -D /dev/stdin "$SCRATCH/$1/$1"
	refuses_kernel "$3" 6.12.1 /^CONFIG_RUST=/d --ro-bind "$SCRATCH/$1" /usr/local/bin
}

# without_crates REGEX RELEASE SED-SCRIPT SOURCE: the checkout has none, and nothing is downloaded.
without_crates() {
	refuses_kernel "$1" "$2" "$3" --tmpfs /ferroce/build --unshare-net --setenv LINUX_SOURCE "$4" "${@:5}"
}

other_crates() {
	local source=/usr/src/kernel-build/source

	echo '// Changed' >"$SCRATCH/ffi.rs"
	without_crates "have another hash.*set LINUX_SOURCE" 6.12.1 /^CONFIG_RUST=/d "$source" \
		--ro-bind "$SCRATCH/ffi.rs" "$(readlink "$STOCK/source")/rust/ffi.rs"
}

# The warning comes first, and the build goes on until it needs the crates.
newer_series() {
	LINES_SAID=2 without_crates "warning: Linux 7.30 is untried.*cannot be taken from /nowhere" 7.30.0 \
		/^CONFIG_RUST=/d /nowhere
}

"$VM/setup"
test_case "no kernel" refuses "holds no built kernel: set KDIR" /nowhere
test_case "no headers" refuses "install linux-headers-7.3.99" /lib/modules/7.3.99/build
test_case "no headers, and too old" refuses "6.1.0 is not supported" /lib/modules/6.1.0/build
test_case "too old" refuses_kernel "6.11.9 is not supported: boot Linux 6.12 or later" 6.11.9 ''
test_case "a newer series is attempted" newer_series
test_case "no RDMA" refuses_kernel "without CONFIG_INFINIBAND" 7.3.0 /^CONFIG_INFINIBAND/d
test_case "CFI without Rust" refuses_kernel "has CONFIG_CFI, which needs" 7.3.0 s/^CONFIG_RUST=/CONFIG_CFI=/
test_case "another rustc needs the carried crates" without_crates "cannot be taken from /nowhere: set" \
	7.3.0 's/"rustc 1/"rustc 9/' /nowhere
test_case "no metadata needs them too" without_crates "cannot be taken from /nowhere: set" \
	7.3.0 '' /nowhere --tmpfs /mnt/rust
test_case "crates that are not the pinned ones" other_crates
test_case "an old rustc" with_program rustc 'echo rustc 1.63.0' "rustc is 1.63.0: install 1.85 or later"
test_case "an old bindgen" with_program bindgen 'echo bindgen 0.60.1' "bindgen is 0.60.1: install 0.71"
test_case "a broken rustc" with_program rustc 'exit 1' "rustc does not run"
test_case "a missing package" refuses_kernel "run 'sudo apt install bindgen'" 7.3.0 '' \
	--ro-bind /dev/null /usr/bin/bindgen
test_case "no source of core" refuses_kernel "run 'sudo apt install rust-src'" 6.12.1 /^CONFIG_RUST=/d \
	--setenv RUST_LIB_SRC /nowhere
test_case "KERNEL_SERIES is not a series" says 2 "not a series such as 6.12" \
	make -C "$CHECKOUT" module KERNEL_SERIES='6.12; true'
test_case "KERNEL_SERIES is too old" says 2 "oldest series is 6.12" \
	make -C "$CHECKOUT" module KERNEL_SERIES=6.1

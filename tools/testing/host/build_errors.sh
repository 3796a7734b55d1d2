#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# `make` refuses a kernel that it cannot build for in one sentence, which names
# the cause and the cure. Other distributions are imitated in the tree, by their
# os-release and the names and places of their tools.

# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib/cases.sh"

STOCK=$TREE/usr/src/kernel-build
UBUNTU_24=$'ID=ubuntu\nID_LIKE=debian\nUBUNTU_CODENAME=noble'
UBUNTU_26=$'ID=ubuntu\nID_LIKE=debian\nUBUNTU_CODENAME=resolute'

# refuses REGEX KDIR [BWRAP-OPTION...]: in the tree, which has the right tools.
refuses() {
	local message

	message=$(not "$VM/enter" "${@:3}" make --no-print-directory KDIR="$2" 2>&1)
	message=$(grep -v '^make: \*\*\*' <<<"$message")
	[[ $message =~ $1 && $(wc -l <<<"$message") == "${LINES_SAID:-1}" ]] || fail "it said: $message"
}

# make_kernel RELEASE SED-SCRIPT: prints a new build tree with the stock configuration,
# edited by the script.
make_kernel() {
	local kdir

	kdir=$(mktemp -d -p "$SCRATCH")
	mkdir -p "$kdir"/{include/config,rust}
	touch "$kdir"/rust/{libkernel.rmeta,bindgen_parameters}
	echo "$1" >"$kdir/include/config/kernel.release"
	sed "$2" "$STOCK/.config" >"$kdir/.config"
	echo "$kdir"
}

# refuses_kernel REGEX RELEASE SED-SCRIPT [BWRAP-OPTION...]
refuses_kernel() {
	refuses "$1" /mnt --ro-bind "$(make_kernel "$2" "$3")" /mnt "${@:4}"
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

# imitate OS-RELEASE: fills SYSTEM with the bwrap options for a system that has no Rust tools,
# and whose /usr/lib and /usr/src take more files.
imitate() {
	local path

	SYSTEM=(--tmpfs /usr/lib --tmpfs /usr/src --tmpfs /usr/local/bin)
	for path in "$TREE"/usr/lib/{x86_64-linux-gnu,gcc,locale} "$TREE"/usr/src/linux-source-*/; do
		SYSTEM+=(--ro-bind "$path" "${path#"$TREE"}")
	done
	for path in /usr/bin/{rustc,rustfmt,bindgen}; do
		SYSTEM+=(--ro-bind /dev/null "$path")
	done
	add_file /usr/lib/os-release "$1"
}

# add_file PATH TEXT
add_file() {
	local file

	file=$(mktemp -p "$SCRATCH")
	echo "$2" >"$file"
	chmod 755 "$file"
	SYSTEM+=(--ro-bind "$file" "$1")
}

# add_tool NAME VERSION [SYSROOT]
add_tool() {
	add_file "/usr/local/bin/$1" "#!/bin/sh
		[ \$1 = --version ] && echo ${1%%-*} $2 || echo ${3:-/usr}"
}

# asks_for REGEX: on the imitated system, for a kernel without Rust.
asks_for() {
	refuses_kernel "$1" 6.12.1 /^CONFIG_RUST=/d "${SYSTEM[@]}"
}

# builds_with REGEX [SED-SCRIPT]: the kernel's make is given tools that match.
builds_with() {
	local kdir

	kdir=$(make_kernel 6.12.1 "${2:-/^CONFIG_RUST=/d}")
	cat >"$kdir/Makefile" <<-'EOF'
		modules: ; echo $(RUSTC) $(RUSTFMT) $(BINDGEN) $(RUST_LIB_SRC) >$(M)/rdma_rxe.ko
	EOF
	says 0 "$1" "$VM/enter" "${SYSTEM[@]}" --ro-bind "$kdir" /mnt --tmpfs /ferroce/build \
		--unshare-net --setenv LINUX_SOURCE "$(readlink "$STOCK/source")" \
		sh -c 'make KDIR=/mnt && cat build/native/rdma_rxe.ko >&2'
}

# names_packages OS-RELEASE HEADERS COMMAND
names_packages() {
	imitate "$1"
	add_file /usr/lib/modules/7.3.99/pkgbase linux-lts
	refuses "no headers here: install $2, or" /lib/modules/7.3.99/build "${SYSTEM[@]}"
	asks_for "$3"
}

ubuntu_26() {
	imitate "$UBUNTU_26"
	add_tool rustc 1.93.1
	add_tool rustfmt 1.8.0
	add_tool bindgen 0.72.1
	asks_for "'sudo apt install rust-src'"
	add_file /usr/src/rustc-1.93.1/library/core/src/lib.rs ''
	builds_with "rustc rustfmt bindgen /usr/src/rustc-1.93.1/library"
}

ubuntu_24() {
	imitate "$UBUNTU_24"
	add_tool rustc 1.75.0
	add_tool rustc-1.82 1.82.0
	add_tool bindgen 0.66.1
	asks_for "'sudo apt install rustc-1.85 rust-1.85-src rustfmt-1.85 bindgen-0.71'"
	add_tool rustc-1.89 1.89.0
	add_tool bindgen-0.71 0.71.1
	asks_for "'sudo apt install rustfmt-1.89'"
	add_file /usr/lib/rust-1.89/bin/rustfmt ''
	asks_for "'sudo apt install rust-1.89-src'"
	add_file /usr/src/rustc-1.89.0/library/core/src/lib.rs ''
	builds_with "rustc-1.89 /usr/lib/rust-1.89/bin/rustfmt bindgen-0.71 /usr/src/rustc-1.89.0/library"
}

several_compilers() {
	imitate "$UBUNTU_26"
	add_tool rustc 1.95.0 /home/user/.rustup/toolchains/stable
	add_tool rustc-1.91 1.91.1
	add_tool rustfmt 1.8.0
	add_tool bindgen 0.72.1
	asks_for "run 'rustup component add rust-src'"
	builds_with "its own Rust crates.rustc-1.91 " 's/"rustc 1.*/"rustc 1.91.1"/'
	SYSTEM+=(--setenv RUSTC rustc-1.91)
	add_file /usr/src/rustc-1.91.1/library/core/src/lib.rs ''
	builds_with "carried Rust crates.rustc-1.91 "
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
	--tmpfs /usr/src
test_case "a wrong RUST_LIB_SRC" refuses_kernel "RUST_LIB_SRC is /nowhere, which has no core" 6.12.1 \
	/^CONFIG_RUST=/d --setenv RUST_LIB_SRC /nowhere
test_case "a wrong RUSTC" refuses_kernel "there is no program rustc-9" 7.3.0 '' --setenv RUSTC rustc-9
test_case "Debian's packages" names_packages ID=debian linux-headers-7.3.99 \
	"'sudo apt install rustc rust-src rustfmt bindgen'"
test_case "Fedora's packages" names_packages ID=fedora kernel-devel-7.3.99 \
	"'sudo dnf install rust rust-src rustfmt bindgen-cli'"
test_case "Arch's packages" names_packages ID=arch linux-lts-headers \
	"'sudo pacman -S rust rust-src rust-bindgen'"
test_case "a derived distribution's packages" names_packages \
	$'ID=linuxmint\nID_LIKE="ubuntu debian"\nUBUNTU_CODENAME=noble' linux-headers-7.3.99 \
	"'sudo apt install rustc-1.85 "
test_case "an unknown distribution gets no packages named" names_packages ID=other "their package" \
	"these are missing: rustc rust-src rustfmt bindgen; install"
test_case "Ubuntu 26.04 has the source of core outside the sysroot" ubuntu_26
test_case "Ubuntu 24.04 has versions in its tools' names" ubuntu_24
test_case "the compiler is the kernel's, or the one that RUSTC names" several_compilers
test_case "KERNEL_SERIES is not a series" says 2 "not a series such as 6.12" \
	make -C "$CHECKOUT" module KERNEL_SERIES='6.12; true'
test_case "KERNEL_SERIES is too old" says 2 "oldest series is 6.12" \
	make -C "$CHECKOUT" module KERNEL_SERIES=6.1

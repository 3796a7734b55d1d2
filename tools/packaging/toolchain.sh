# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash source-path=SCRIPTDIR
#
# Finds this machine's Rust tools, or says how to get them. It sets the kernel's own
# variables: RUSTC, RUSTFMT, BINDGEN and RUST_LIB_SRC. Those that the user has set are kept.

source "${BASH_SOURCE[0]%/*}/distribution.sh"

has() {
	[[ -x $(command -v "$1") ]]
}

# version_of PROGRAM
version_of() {
	"$1" --version 2>/dev/null | cut -d' ' -f2
}

# is_recent PROGRAM OLDEST
is_recent() {
	local found

	found=$(version_of "$1") && ! is_older "$found" "$2"
}

# check_version PROGRAM OLDEST
check_version() {
	local found

	found=$(version_of "$1") || die "$1 does not run: install it again."
	! is_older "$found" "$2" || die "$1 is $found: install $2 or later, and put it first in PATH."
}

# versions_of NAME: the programs in PATH with names such as rustc-1.85, oldest first.
versions_of() {
	compgen -c -- "$1-" | grep -E "^$1-[0-9.]+$" | sort -uV
}

# choose NAME OLDEST: prints the first of NAME and its versions that is recent enough. If none
# is, it prints the program that an error should name.
choose() {
	local program

	for program in "$1" $(versions_of "$1"); do
		if is_recent "$program" "$2"; then
			echo "$program"
			return
		fi
	done
	if has_versioned_packages; then echo "$1-$2"; else echo "$1"; fi
}

# bindgen needs a rustfmt, of any version. Ubuntu's versioned packages put none in PATH.
choose_rustfmt() {
	local program

	for program in rustfmt /usr/lib/rust-*/bin/rustfmt; do
		if has "$program"; then
			echo "$program"
			return
		fi
	done
	echo rustfmt
}

# The series of Rust whose packages go with the chosen compiler.
rust_series() {
	if is_recent "$RUSTC" "$OLDEST_RUSTC"; then
		series_of "$(version_of "$RUSTC")"
	else
		echo "$OLDEST_RUSTC"
	fi
}

# find_programs PROGRAM...: chooses the Rust tools, and checks that those others are there too.
find_programs() {
	local program missing=()

	for program in ${RUSTC:-} ${RUSTFMT:-} ${BINDGEN:-}; do
		has "$program" || die "there is no program $program: correct RUSTC, RUSTFMT or BINDGEN."
	done
	: "${RUSTC:=$(choose rustc "$OLDEST_RUSTC")}"
	: "${RUSTFMT:=$(choose_rustfmt)}"
	: "${BINDGEN:=$(choose bindgen "$OLDEST_BINDGEN")}"

	for program; do
		has "$program" || missing+=("$program")
	done
	# With its source, so that one installation is enough.
	has "$RUSTC" || missing+=(rustc rust-src)
	has "$RUSTFMT" || missing+=(rustfmt)
	has "$BINDGEN" || missing+=(bindgen)
	((${#missing[@]} == 0)) || lacks "$(rust_series)" "${missing[@]}"
	check_version "$BINDGEN" "$OLDEST_BINDGEN"
}

# rustc_that_says TEXT: prints the compiler whose --version is TEXT, or fails.
rustc_that_says() {
	local program

	# rustup's compiler often hides the distribution's.
	for program in "$RUSTC" /usr/bin/rustc $(versions_of rustc); do
		if [[ $("$program" --version 2>/dev/null) == "$1" ]]; then
			echo "$program"
			return
		fi
	done
	return 1
}

# Exports RUST_LIB_SRC, the folder with the source of `core`.
find_library_source() {
	local sysroot folder

	if [[ ${RUST_LIB_SRC:-} ]]; then
		[[ -f $RUST_LIB_SRC/core/src/lib.rs ]] ||
			die "RUST_LIB_SRC is $RUST_LIB_SRC, which has no core/src/lib.rs: correct or unset it."
		return
	fi
	sysroot=$("$RUSTC" --print sysroot)
	# Ubuntu does not link the second folder into the sysroot.
	for folder in "$sysroot/lib/rustlib/src/rust" "/usr/src/rustc-$(version_of "$RUSTC")"; do
		if [[ -f $folder/library/core/src/lib.rs ]]; then
			export RUST_LIB_SRC=$folder/library
			return
		fi
	done
	[[ $sysroot != */toolchains/* ]] ||
		die "the source of Rust's library is missing: run 'rustup component add rust-src'."
	lacks "$(rust_series)" rust-src
}

# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2034
#
# What the scripts for a real machine share with each other and with the test rig.

set -euo pipefail

CHECKOUT=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
# The series of Linux on which the tests have run, oldest first. Later ones are attempted.
TRIED_SERIES=(6.12 7.2 7.3)
# The release of Linux whose Rust crates the module is written for, and may carry.
CRATES_RELEASE=7.3.8
CRATES_SERIES=${CRATES_RELEASE%.*}
OLDEST_RUSTC=1.85
OLDEST_BINDGEN=0.71
# The Debian packages that building the module needs, or else their names in Ubuntu 24.04.
BUILD_PACKAGES=(
	build-essential
	"rustc (>= $OLDEST_RUSTC) | rustc-$OLDEST_RUSTC"
	"rust-src (>= $OLDEST_RUSTC) | rust-$OLDEST_RUSTC-src"
	"rustfmt (>= $OLDEST_RUSTC) | rustfmt-$OLDEST_RUSTC"
	"bindgen (>= $OLDEST_BINDGEN) | bindgen-$OLDEST_BINDGEN"
)
# Where the files of links/ go, under a prefix.
LINK_FILES=(
	sbin/ferroce-links lib/udev/rules.d/90-ferroce-links.rules
	lib/systemd/system/ferroce-links@.service
)

say() {
	echo "ferroce: $*" >&2
}

die() {
	say "$@"
	exit 1
}

version() {
	grep -oPm1 'c"Ferroce \K[0-9.]+' "$CHECKOUT/drivers/infiniband/sw/rxe/rxe.rs" ||
		die "rxe.rs names no version."
}

# install_link_files PREFIX [ROOT]
install_link_files() {
	local file mode

	for file in "${LINK_FILES[@]}"; do
		[[ $file == sbin/* ]] && mode=755 || mode=644
		sed "s,@PREFIX@,$1," "$CHECKOUT/tools/packaging/links/${file##*/}" |
			install -D -m "$mode" /dev/stdin "${2:-}$1/$file"
	done
}

# kernel_source ROOT: where the tree has Debian's source of Linux, or a pattern if it has none.
kernel_source() {
	local folders=("$1"/usr/src/linux-source-*/)

	echo "${folders[0]%/}"
}

# series_of RELEASE
series_of() {
	[[ $1 =~ ^[0-9]+\.[0-9]+ ]] && echo "${BASH_REMATCH[0]}"
}

# is_older VERSION OTHER
is_older() {
	! printf '%s\n' "$2" "$1" | sort -CV
}

is_tried() {
	[[ " ${TRIED_SERIES[*]} " == *" $1 "* ]]
}

# warn_if_untried SERIES
warn_if_untried() {
	is_tried "$1" || say "warning: Linux $1 is untried; the tests have run on ${TRIED_SERIES[*]}."
}

# header SCRIPT: prints the comment at its top.
header() {
	sed -n '4,/^$/s/^# \?//p' "$1"
}

usage() {
	header "$0" >&2
	exit 2
}

# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What this machine's distribution calls the packages that the build needs.

# os_release KEY
os_release() {
	local file=/etc/os-release

	[[ -e $file ]] || file=/usr/lib/os-release
	[[ ! -e $file ]] || sed -n "s/^$1=//p" "$file" | tr -d "\"'"
}

# Prints debian, fedora or arch for those and what derives from them, and nothing for any other.
family() {
	local id

	for id in $(os_release ID) $(os_release ID_LIKE); do
		case $id in
		debian | ubuntu) echo debian && return ;;
		fedora | arch) echo "$id" && return ;;
		esac
	done
}

# The plain Rust packages of Ubuntu 24.04 are too old. Newer ones have a version in their names.
has_versioned_packages() {
	[[ $(os_release UBUNTU_CODENAME) == noble ]]
}

# headers_package RELEASE: prints nothing for an unknown distribution.
headers_package() {
	case $(family) in
	debian) echo "linux-headers-$1" ;;
	fedora) echo "kernel-devel-$1" ;;
	arch) echo "$(cat "/usr/lib/modules/$1/pkgbase" 2>/dev/null || echo linux)-headers" ;;
	esac
}

# versioned_package NEED RUST-SERIES
versioned_package() {
	case $1 in
	rustc | rustfmt) echo "$1-$2" ;;
	rust-src) echo "rust-$2-src" ;;
	bindgen) echo "bindgen-$OLDEST_BINDGEN" ;;
	*) package "$1" ;;
	esac
}

# package NEED: the one that has a program, or rust-src.
package() {
	case $(family):$1 in
	*:llvm-ar) echo llvm ;;
	fedora:rustc | arch:rustc | arch:rustfmt) echo rust ;;
	fedora:bindgen) echo bindgen-cli ;;
	arch:bindgen) echo rust-bindgen ;;
	*) echo "$1" ;;
	esac
}

# lacks RUST-SERIES NEED...: ends the script with the command that installs them.
lacks() {
	local series=$1 need name installer packages=()
	shift

	case $(family) in
	debian) installer='apt install' ;;
	fedora) installer='dnf install' ;;
	arch) installer='pacman -S' ;;
	*) die "these are missing: $*; install their packages." ;;
	esac
	for need; do
		if has_versioned_packages; then
			name=$(versioned_package "$need" "$series")
		else
			name=$(package "$need")
		fi
		[[ " ${packages[*]} " == *" $name "* ]] || packages+=("$name")
	done
	die "packages are missing: run 'sudo $installer ${packages[*]}'."
}

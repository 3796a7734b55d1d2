#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The package installs on a machine with Debian's own kernel and no checkout, brings its links
# back after a reboot, follows it to the kernel of backports, and leaves the C driver when
# removed or unbuildable.
#
# Slow: makes a Debian system, and builds the module for each kernel

# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib/cases.sh"
source "$(dirname "$0")/lib/machine.sh"

INSTALL='sudo apt install ./build/ferroce-dkms_*_all.deb'

install_package() {
	make -C "$CHECKOUT" crates deb-dkms
	"${SUDO[@]}" install -D -m 644 -t "$MACHINE/home/user/build" "$CHECKOUT"/build/ferroce-dkms_*.deb
	# shellcheck disable=SC2016
	as user 'sudo apt install linux-headers-$(uname -r)'
	as user "$INSTALL"
	prints DKMS as root "modinfo -k $RELEASE -F signer rdma_rxe"
}

remove_package() {
	local release

	as user 'sudo apt remove ferroce-dkms'
	for release in "${RELEASES[@]}"; do
		kernel_is_untouched "$release"
	done
	expect_eq "what is left" \
		"$(find "$MACHINE"/{usr/src,usr/share/doc,var/lib/dkms} -maxdepth 1 -name 'ferroce*')" ''
}

install_with_broken_compiler() {
	local message

	as root 'ln -sf false /usr/bin/rustc'
	message=$(not as user "$INSTALL" 2>&1)
	[[ $message == *"rustc does not run"*"keeps the C driver"* ]] || fail "it said: $message"
	kernel_is_untouched "$RELEASE"
}

start_machine
step "the package installs" install_package
step "Ferroce loads by itself, and carries rping" boots_with ferroce
step "the machine goes on a disk" make_disk
step "a netdev gets a link once the file names it" boot_disk before
step "the link comes back after a reboot" boot_disk after
step "backports are allowed" allow_backports
RELEASES=("$RELEASE" "$(release_of_metapackage "$SUITE-backports")")
step "a new kernel, ${RELEASES[1]}" \
	install_kernel "${RELEASES[1]}" "linux-headers-${RELEASES[1]}" -t "$SUITE-backports"
step "Ferroce loads there too" boots_with ferroce "${RELEASES[1]}"
step "the package is removed without a trace" remove_package
step "the C driver is back" boots_with c
step "a failed build says why" install_with_broken_compiler
step "the C driver stays" boots_with c
step "the unbuilt package is removed too" remove_package

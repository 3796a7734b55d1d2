#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The manual's way from a clone of the last commit to a running driver, and back.
#
# Slow: makes a Debian system, and the Rust metadata of its kernel

# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib/cases.sh"
source "$(dirname "$0")/lib/machine.sh"

# in_clone root|user COMMAND
in_clone() {
	as "$1" "cd ~user/ferroce; $2"
}

# refuses REGEX COMMAND
refuses() {
	local message

	message=$(not in_clone user "$2" 2>&1)
	[[ $message =~ $1 ]] || fail "it said: $message"
}

clone() {
	git clone --quiet --bare "$CHECKOUT" "$SCRATCH/ferroce.git"
	"${SUDO[@]}" cp -r "$SCRATCH/ferroce.git" "$MACHINE/srv"
	as root 'chown -R user /srv/ferroce.git'
	as user 'git clone file:///srv/ferroce.git'
}

# Each refusal's cure is followed to the letter.
follow_advice() {
	refuses "install linux-headers-${RELEASE/+/.}" make
	# shellcheck disable=SC2016
	as user 'sudo apt install linux-headers-$(uname -r)'
	refuses "packages are missing: run '([^']*)'" make
	as user "${BASH_REMATCH[1]}"
}

install_as_user() {
	refuses "run 'make' first" 'sudo make install'
	in_clone user 'make && sudo make install'
	refuses "run 'sudo make uninstall'" 'make uninstall'
}

# The key is not enrolled, so this shows only that the manual's commands sign.
sign_and_install_as_root() {
	# shellcheck disable=SC2016
	in_clone root 'make
		openssl req -new -x509 -newkey rsa:2048 -nodes -days 36500 -subj /CN=Ferroce/ \
			-keyout ~/mok.key -outform DER -out ~/mok.der
		/lib/modules/$(uname -r)/build/scripts/sign-file sha256 ~/mok.key ~/mok.der \
			build/native/rdma_rxe.ko
		make install'
	expect_eq "the signer" "$(as root "modinfo -k $RELEASE -F signer rdma_rxe")" Ferroce
}

# uninstall root|user COMMAND
uninstall() {
	in_clone "$@"
	kernel_is_untouched "$RELEASE"
}

start_machine
step "git clone" clone
step "make names what is missing" follow_advice
step "make && sudo make install" install_as_user
step "Ferroce loads by itself, and carries rping" boots_with ferroce
step "sudo make uninstall" uninstall user 'sudo make uninstall'
step "the C driver is back" boots_with c
step "as root, a signed module is installed" sign_and_install_as_root
step "as root, make uninstall" uninstall root 'make uninstall'
step "make deb" in_clone user 'make deb; dpkg-deb --info build/ferroce-dkms_*_all.deb'

#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The manual's way from the source tarball to a running driver, and back.
#
# Slow: makes a Debian system, and builds the module there

# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib/cases.sh"
source "$(dirname "$0")/lib/machine.sh"

# in_source root|user COMMAND
in_source() {
	as "$1" "cd ~user/ferroce-*/; $2"
}

# refuses REGEX COMMAND
refuses() {
	local message

	message=$(not in_source user "$2" 2>&1)
	[[ $message =~ $1 ]] || fail "it said: $message"
}

unpack() {
	make -C "$CHECKOUT" crates dist-source
	"${SUDO[@]}" install -m 644 "$CHECKOUT"/build/ferroce-*-source.tar.xz "$MACHINE/srv"
	as user 'tar -xf /srv/ferroce-*-source.tar.xz'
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
	# Neither apt nor dpkg may be called.
	# shellcheck disable=SC2016
	in_source user 'mkdir /tmp/bin && for name in apt{,-get,-cache} dpkg{,-query,-deb}; do
			printf "#!/bin/sh\ntouch /tmp/called\n" | install /dev/stdin /tmp/bin/$name
		done
		PATH=/tmp/bin:$PATH make && sudo make install && [[ ! -e /tmp/called ]]'
	refuses "run 'sudo make uninstall'" 'make uninstall'
}

# The key is not enrolled, so this shows only that the manual's commands sign.
sign_and_install_as_root() {
	# shellcheck disable=SC2016
	in_source root 'make
		openssl req -new -x509 -newkey rsa:2048 -nodes -days 36500 -subj /CN=Ferroce/ \
			-keyout ~/mok.key -outform DER -out ~/mok.der
		/lib/modules/$(uname -r)/build/scripts/sign-file sha256 ~/mok.key ~/mok.der \
			build/native/rdma_rxe.ko
		make install'
	expect_eq "the signer" "$(as root "modinfo -k $RELEASE -F signer rdma_rxe")" Ferroce
}

install_with_dkms() {
	as root 'apt-get install dkms'
	in_source root "make clean && dkms install . && dkms remove --all ferroce/$(version)"
	kernel_is_untouched "$RELEASE"
}

# uninstall root|user COMMAND
uninstall() {
	in_source "$@"
	kernel_is_untouched "$RELEASE"
}

start_machine
step "the tarball unpacks" unpack
step "make names what is missing" follow_advice
step "make && sudo make install" install_as_user
step "Ferroce loads by itself, and carries rping" boots_with ferroce
step "sudo make uninstall" uninstall user 'sudo make uninstall'
step "the C driver is back" boots_with c
step "as root, a signed module is installed" sign_and_install_as_root
step "as root, make uninstall" uninstall root 'make uninstall'
step "DKMS takes the same folder" install_with_dkms

#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# shellcheck source-path=SCRIPTDIR disable=SC2016,SC2088
#
# Each way to get the command works on a clean Debian 12 and 13, for an ordinary user who
# has no checkout. What is tried is the README's first example.
#
# Slow: makes two Debian systems, and builds the wheel from git in each

source "$(dirname "$0")/lib/cases.sh"
source "$(dirname "$0")/lib/machine.sh"

EXAMPLE=$(grep -m1 '^ferroce run' "$CHECKOUT/README.md")

# make_system SUITE
make_system() {
	remove_machine
	FERROCE_SUITE=$1 "$VM/bootstrap" "$MACHINE" --variant=apt --dpkgopt=force-unsafe-io \
		--include=passwd,ca-certificates,xz-utils,python3-venv,git,make,bubblewrap
	as root 'useradd --create-home --shell /bin/bash user && chmod 755 ~user'
	"${SUDO[@]}" cp -r "$CHECKOUT/build/release" "$CHECKOUT/tools" "$MACHINE/srv"
	"${SUDO[@]}" cp "${SSL_CERT_FILE:-/etc/ssl/certs/ca-certificates.crt}" "$MACHINE/etc/ssl/certs/ca-certificates.crt"
}

# pings FOLDER: with the command in that folder.
pings() {
	prints 'ping data: rdma-ping-2' as user "cd /tmp; PATH=$1:\$PATH; $EXAMPLE"
}

wheel_lacks_rdma_core() {
	as user 'python3 -m venv venv && venv/bin/pip install --no-index /srv/release/*.whl'
	says 0 'run `sudo apt install ibverbs-providers`' as user 'venv/bin/ferroce run true'
}

tarball_by_the_action() {
	as root 'cp -r /srv/release /srv/damaged && truncate -s +1 /srv/damaged/*.tar.xz'
	says 1 'is not what SHA256SUMS says' as root '/srv/tools/packaging/install-release /srv/damaged /opt/no'
	as root '/srv/tools/packaging/install-release /srv/release /opt/ferroce'
	pings /opt/ferroce/bin
}

wheel_by_uv() {
	as user 'PIP_CERT=/etc/ssl/certs/ca-certificates.crt venv/bin/pip install uv'
	as user 'venv/bin/uv tool install --offline /srv/release/*.whl'
	pings '~/.local/bin'
}

# The kernel that has been built here is lent to it, by hard links, to save a quarter of an hour.
from_git() {
	local cache=$MACHINE/root/.cache/ferroce

	"${SUDO[@]}" git clone --quiet --bare "$CHECKOUT" "$MACHINE/srv/ferroce.git"
	"${SUDO[@]}" mkdir -p "$cache/state/kernels"
	"${SUDO[@]}" cp -al "$CACHE"/{tree,stamps} "$cache"
	"${SUDO[@]}" cp -al "$CACHE/state/cargo" "$cache/state"
	"${SUDO[@]}" cp -al "$CACHE/state/kernels/native" "$cache/state/kernels"
	prints 'building from source compiles a Linux kernel' as root 'python3 -m venv /opt/venv
		PIP_CERT=/etc/ssl/certs/ca-certificates.crt /opt/venv/bin/pip install -v git+file:///srv/ferroce.git 2>&1'
	"${SUDO[@]}" rm -rf "$cache"
	pings /opt/venv/bin
}

package() {
	as root 'apt-get install -y /srv/release/ferroce_*.deb'
	pings /usr/bin
}

defer remove_machine
step "the release is made" "$CHECKOUT/tools/packaging/make-release" "v$(version)"
for suite in bookworm trixie; do
	step "a clean $suite" make_system "$suite"
	test_case "$suite: without rdma-core, the wheel's command says how to get it" wheel_lacks_rdma_core
	test_case "$suite: the tarball, as the action installs it" tarball_by_the_action
	test_case "$suite: the wheel" pings '~/venv/bin'
	test_case "$suite: the wheel, as a tool of uv" wheel_by_uv
	test_case "$suite: pip install from git" from_git
	test_case "$suite: the package" package
done

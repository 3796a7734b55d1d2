# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2034
#
# What the host-side scripts share: where things are, and the sandbox.

set -euo pipefail

VM=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
CHECKOUT=$(realpath "$VM/../../..")
CACHE=$(realpath -m "${FERROCE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/ferroce}")
TREE=$CACHE/tree
# The guest's kernel: Debian's, or one of those in kernels/.
KERNEL=${FERROCE_KERNEL:-stock}
MODULE_BUILD=$CHECKOUT/build/module
[[ $KERNEL == stock ]] || MODULE_BUILD+=-$KERNEL
# How many times longer than usual everything may take on it.
SLOWDOWN=1
[[ $KERNEL != debug ]] || SLOWDOWN=6

say() {
	echo "ferroce: $*" >&2
}

die() {
	say "$@"
	exit 1
}

# Prints the comment at the top of the running script, and exits.
usage() {
	sed -n '4,/^$/s/^# \?//p' "$0" >&2
	exit 2
}

SUDO=()
((EUID == 0)) || SUDO=(sudo)

# The bwrap options that follow the one which mounts the tree. With a PID
# namespace of its own, nothing started in the tree outlives its command.
SANDBOX=(
	--dev-bind /dev /dev --proc /proc --ro-bind /sys /sys
	--tmpfs /run --perms 1777 --tmpfs /tmp
	--ro-bind-try /etc/resolv.conf /etc/resolv.conf
	--ro-bind-try /etc/hosts /etc/hosts
	--unshare-pid --die-with-parent --clearenv
	--setenv PATH /usr/local/bin:/usr/sbin:/usr/bin
	--setenv HOME /tmp --setenv LANG C.UTF-8
)
for name in TERM {http,https,no}_proxy {HTTP,HTTPS,NO}_PROXY; do
	[[ -z ${!name:-} ]] || SANDBOX+=(--setenv "$name" "${!name}")
done
# Downloads trust whom the host trusts.
certificates=${SSL_CERT_FILE:-/etc/ssl/certs/ca-certificates.crt}
if [[ -r $certificates ]]; then
	SANDBOX+=(--ro-bind "$certificates" /run/host.crt)
	for name in SSL_CERT_FILE CARGO_HTTP_CAINFO PIP_CERT; do
		SANDBOX+=(--setenv "$name" /run/host.crt)
	done
fi

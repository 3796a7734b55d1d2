# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2034
#
# What the host-side scripts share: where things are, and the sandbox.

VM=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
# shellcheck source=tools/packaging/common.sh
source "$VM/../../packaging/common.sh"

SUITE=${FERROCE_SUITE:-trixie}
VIRTME_GUEST=/usr/lib/python3/dist-packages/virtme/guest
CACHE=$(realpath -m "${FERROCE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/ferroce}")
TREE=$CACHE/tree
# The programs of an arm64 guest.
ARM64_ROOT=$CACHE/arm64
# The guest's kernel: Debian's, or one of those in kernels/.
KERNEL=${FERROCE_KERNEL:-stock}
MODULE_BUILD=$CHECKOUT/build/module
[[ $KERNEL == stock ]] || MODULE_BUILD+=-$KERNEL
# Another of Debian's kernels, which is kept beside the tree and has only its headers.
SERIES=${KERNEL_SERIES:-}
if [[ $SERIES ]]; then
	[[ $SERIES =~ ^[0-9]+\.[0-9]+$ ]] || die "KERNEL_SERIES is '$SERIES', and not a series such as 6.12"
	[[ $KERNEL == stock ]] || die "KERNEL_SERIES picks one of Debian's kernels, so not KERNEL=$KERNEL"
	! is_older "$SERIES" "${TRIED_SERIES[0]}" ||
		die "Linux $SERIES is not supported: the oldest series is ${TRIED_SERIES[0]}"
	MODULE_BUILD+=-$SERIES
fi
PROGRAMS=$CHECKOUT/build/selftests
[[ $KERNEL != arm64 ]] || PROGRAMS+=-arm64
# How many times longer than usual everything may take on it.
SLOWDOWN=1
[[ $KERNEL != debug ]] || SLOWDOWN=6
[[ $KERNEL != arm64 ]] || SLOWDOWN=2

# What boot takes, and run passes on.
BOOT_OPTIONS=d:p:Ht:C:i:r:k

SUDO=()
((EUID == 0)) || SUDO=(sudo)

# mount_system ROOT PLACE: adds to the array `mounts` the bwrap options that show
# ROOT, read-only, at PLACE. The top stays a tmpfs, which can take mount points.
mount_system() {
	local name

	for name in bin sbin lib lib64; do
		mounts+=(--symlink "usr/$name" "$2/$name")
	done
	for name in etc usr var; do
		mounts+=(--ro-bind "$1/$name" "$2/$name")
	done
	mounts+=(--dir "$2/root" --dir "$2/mnt")
}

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

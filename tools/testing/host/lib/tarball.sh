# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The tarball, unpacked outside the checkout, and an ordinary user who runs it.

UNPACKED="$SCRATCH/a \"folder\""
PROJECT="$SCRATCH/my project"
AS_USER=(setpriv --no-new-privs)
((EUID)) || AS_USER+=(--reuid=nobody --regid=nogroup --clear-groups)
AS_USER+=(env PATH=/usr/bin:/bin)
FERROCE=("${AS_USER[@]}" "$UNPACKED/bin/ferroce")

unpack() {
	make -C "$CHECKOUT" dist-command
	"$VM/setup" host-rdma
	tar -C "$UNPACKED" --strip-components=1 -xf "$CHECKOUT/build/ferroce-$(version)-x86_64.tar.xz"
}

# run OPTION... -- PROGRAM...
run() {
	"${FERROCE[@]}" run --timeout "$PATIENCE" "$@"
}

# run_line OPTION... LINE
run_line() {
	run "${@:1:$#-1}" -- sh -ec "${*: -1}"
}

# has_ended PID
has_ended() {
	[[ ! -e /proc/$1 ]] || grep -qs '^State:.Z' "/proc/$1/status"
}

chmod 755 "$SCRATCH"
mkdir -m 777 "$UNPACKED" "$PROJECT"
cd "$PROJECT" || exit
step "the tarball is made and unpacked" unpack

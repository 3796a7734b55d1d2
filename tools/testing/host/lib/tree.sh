# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# `ferroce run` in the tree, for programs that the host may lack.

in_tree() {
	"$VM/enter" --bind "$SCRATCH" /mnt env -C /mnt PATIENCE="$PATIENCE" "$@"
}

# run_line OPTION... LINE
run_line() {
	in_tree /ferroce/build/dist/bin/ferroce run --timeout $((3 * PATIENCE)) "${@:1:$#-1}" -- \
		bash -eo pipefail -c "$(declare -f received); PATH+=:/ferroce/build/selftests; ${*: -1}"
}

# received HOST BYTES: so that no fallback to TCP or shared memory can pass.
received() {
	(($(on "$1" cat "/sys/class/infiniband/rxe_$1/ports/1/hw_counters/rcvd_bytes") > $2))
}

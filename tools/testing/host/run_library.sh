#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# shellcheck source-path=SCRIPTDIR disable=SC2016
#
# The library that `ferroce run` loads into programs: ibv_next_poll() is right with the host's
# rdma-core, which may be one before 55, and with the tree's.

source "$(dirname "$0")/lib/cases.sh"
source "$(dirname "$0")/lib/tarball.sh"

LIBRARY=$UNPACKED/lib/ferroce/libferroce.so

# compile OUTPUT OPTION...
compile() {
	cc -g -o "$@" "$HOST_LIB/poller.c" -libverbs -pthread
}

build() {
	compile poller
	compile poller.so -shared -fPIC
	compile poller_asan -fsanitize=address
	compile poller_tsan -fsanitize=thread
	cc -g -o bursts "$HOST_LIB/bursts.c" -libverbs
}

# polls RUNNER ARGUMENT...: all completions come, and nobody has anything to say.
polls() {
	says 0 '^$' "$@" >out
	prints '^(3[0-9]{3}) of (3[0-9]{3}) completions$' cat out
	expect_eq "the completions" "${BASH_REMATCH[1]}" "${BASH_REMATCH[2]}"
}

in_tree() {
	"$VM/enter" --bind "$PROJECT" /mnt env -C /mnt /ferroce/build/dist/bin/ferroce \
		run --timeout "$PATIENCE" "$@"
}

needs_no_new_glibc() {
	expect_eq "the libraries" "$(objdump -p "$LIBRARY" | awk '/NEEDED/ { print $2 }')" libc.so.6
	expect_eq "the newest version" "$(objdump -p "$LIBRARY" | grep -o 'GLIBC_.*' | sort -V | tail -n 1)" GLIBC_2.14
}

# libibverbs reads only the folder that it was built for, so this looks at the file.
covers_own_rdma_core() {
	mkdir -p own/{lib,etc/libibverbs.d}
	echo 'driver /own/librxe' >own/etc/libibverbs.d/rxe.driver
	LD_LIBRARY_PATH=$PWD/own/lib prints '^driver /own/librxe.*libferroce.*/own/librxe$' \
		run cat own/etc/libibverbs.d/rxe.driver
	expect_eq "the caller's file" "$(<own/etc/libibverbs.d/rxe.driver)" 'driver /own/librxe'
}

step "the program is compiled" build
test_case "a plain program" polls run ./poller
test_case "in strict mode" polls run --strict ./poller
test_case "on the C driver" polls run --driver c ./poller
test_case "on another host, with no environment" polls run on b env -i ./poller
test_case "when the guest hides the library's folder" polls run --private-tmp ./poller
test_case "with libibverbs loaded by dlopen" polls run python3 -c \
	'import ctypes; ctypes.CDLL("./poller.so").main()'
test_case AddressSanitizer polls run ./poller_asan
test_case ThreadSanitizer polls run ./poller_tsan
test_case "ThreadSanitizer, in strict mode" polls run --strict ./poller_tsan
test_case "with the tree's rdma-core" polls in_tree ./poller
test_case "no request is left without a doorbell" prints '^3000 bursts' run ./bursts
test_case "nor when the worker shares its CPU" prints '^3000 bursts' run --cpus 1 ./bursts
test_case "an rdma-core on LD_LIBRARY_PATH" covers_own_rdma_core
test_case "the library loads with glibc 2.14" needs_no_new_glibc

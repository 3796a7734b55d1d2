#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# shellcheck source-path=SCRIPTDIR disable=SC2016
#
# Middleware and debugging tools under `ferroce run`. The programs are the tree's.

source "$(dirname "$0")/lib/cases.sh"
source "$(dirname "$0")/lib/tree.sh"

build() {
	make -C "$CHECKOUT" dist-command programs
	in_tree cc -g -o echo /ferroce/tools/testing/host/lib/echo.c -lrdmacm -libverbs
	in_tree cc -g -fsanitize=address -o echo_asan /ferroce/tools/testing/host/lib/echo.c \
		-lrdmacm -libverbs
}

# The recipe is the manual's own.
mpi_recipe() {
	sed -n '/^ *mpirun /,/^$/{s,\./app,mpi_allreduce,;p}' "$CHECKOUT/Documentation/recipes.rst"
}

all_reduce() {
	run_line --hosts 4 --loss 1% --pcap mpi.pcap \
		"export OMPI_ALLOW_RUN_AS_ROOT{,_CONFIRM}=1; $(mpi_recipe) | tee ranks
		for host in a b c d; do received \$host 500000; done"
	expect_eq "the ranks that finished" "$(grep -c 'of 4: all sums are right' "$SCRATCH/ranks")" 4
}

# What a host sends to itself has no MAC, and must decode too.
capture_decodes() {
	in_tree tshark -r mpi.pcap -Y 'udp.dstport == 4791' -o udp.check_checksum:TRUE -T fields \
		-e frame.len -e infiniband.bth.opcode -e udp.checksum.status -e eth.src >"$SCRATCH/packets"
	awk -F '\t' '$1 > 1514 || $2 == "" || $3 == "0" { print "bad:", $0; bad = 1 }
		$4 != "00:00:00:00:00:00" { bytes += $1; senders[$4] }
		END { for (host in senders) hosts++; exit bad || hosts != 4 || bytes < 2000000 }' \
		"$SCRATCH/packets"
}

# echoes CLIENT-PREFIX [PROGRAM]
echoes() {
	run_line "on b ./${2:-echo} & wait_for is_listening b 7471; $1 ./${2:-echo} b hello; wait \$!"
}

sanitizer() {
	prints '^HELLO$' echoes '' echo_asan
	says 1 'AddressSanitizer: heap-buffer-overflow.*in main .*echo.c' echoes OVERFLOW=1 echo_asan
}

debugger() {
	prints 'Breakpoint 1, send_text .*"hello".*#1 .* main .*exited normally' \
		echoes 'gdb -q -batch -ex "break send_text" -ex run -ex bt -ex next -ex continue --args'
}

tracer() {
	prints HELLO echoes 'strace -f -o trace'
	grep -q RDMA_VERBS_IOCTL "$SCRATCH/trace"
}

python_verbs() {
	run_line 'on b rdma_server & wait_for is_listening b 7471; python3 - <<-EOF
		import subprocess
		from pyverbs import cmid, qp
		from pyverbs.librdmacm_enums import rdma_port_space
		address = cmid.AddrInfo(dst="b", dst_service="7471", port_space=rdma_port_space.RDMA_PS_TCP)
		client = cmid.CMID(creator=address, qp_init_attr=qp.QPInitAttr(cap=qp.QPCap()))
		buffer = client.reg_msgs(16)
		client.post_recv(buffer)
		client.connect()
		client.post_send(buffer, flags=2)
		assert client.get_recv_comp().byte_len == 16
		assert subprocess.check_output(["on", "b", "hostname"]) == b"b\n"
		EOF
		wait $!'
}

# paired PORT BYTES PROGRAM [OPTION...]
paired() {
	run_line "${@:4}" "on b $3 & wait_for is_listening b $1; $3 b; wait \$!; received b $2"
}

# Any report would make the status 1.
strict_mpi() {
	run_line --strict --hosts 4 "export OMPI_ALLOW_RUN_AS_ROOT{,_CONFIRM}=1; $(mpi_recipe)
		received d 500000"
}

# fits ADAPTER UCX-TRANSPORT: each program finds its own GID and sizes.
fits() {
	paired 18515 100000 'ib_write_bw -F -s 1000 -n 200' --strict --like "$1"
	paired 18515 100 'ib_send_lat -F -n 100' --strict --like "$1"
	paired 47592 45000 "$LIBFABRIC" --strict --like "$1"
	paired 13337 400000 "${UCX/=rc/=$2}" --strict --like "$1"
}

# provokes KIND REGEX
provokes() {
	says 125 "$2" run_line --root "insmod /cache/kernels/native/drivers/misc/lkdtm/lkdtm.ko
		mount -t debugfs debugfs /sys/kernel/debug
		echo $1 >/sys/kernel/debug/provoke-crash/DIRECT"
}

step "the programs are built" build
test_case "an all-reduce over four hosts, with 1% loss" all_reduce
test_case "its capture decodes as RoCEv2" capture_decodes
test_case AddressSanitizer sanitizer
test_case gdb debugger
test_case strace tracer
test_case "two threads that busy-poll" run_line 'handoff :rxe_a:10.0.0.1 :rxe_a:10.0.0.1 500'
test_case pyverbs python_verbs
UCX='env UCX_TLS=rc ucx_perftest -t tag_bw -s 4096 -n 100 -w 10 -P 0'
LIBFABRIC='fi_pingpong -p verbs -e msg -c -I 50 -S 900'
test_case UCX paired 13337 400000 "$UCX"
test_case libfabric paired 47592 45000 "$LIBFABRIC"
test_case "UCX gives no report" paired 13337 400000 "$UCX" --strict
test_case "libfabric gives none" paired 47592 45000 "$LIBFABRIC" --strict
test_case "perftest gives none" paired 18515 100000 'ib_send_bw -F -x 1 -s 1000 -n 200' --strict
test_case "Open MPI gives none" strict_mpi
test_case "perftest, libfabric and UCX fit a ConnectX" fits connectx rc
test_case "they fit an E810, which lacks the SRQ for UCX's RC" fits e810 ud
test_case "a kernel warning is status 125" provokes WARNING 'kernel warned.*WARNING:.*lkdtm'
test_case "so is a panic" provokes PANIC 'kernel stopped.*Kernel panic'

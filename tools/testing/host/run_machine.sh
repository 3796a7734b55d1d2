#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# shellcheck source-path=SCRIPTDIR disable=SC2016
#
# The guest of `ferroce run` is a faithful machine: its clock, memory, threads, signals
# and debuggers. The programs are the tree's.

source "$(dirname "$0")/lib/cases.sh"
source "$(dirname "$0")/lib/tree.sh"

# Those that stress-ng can verify, of memory, threads, signals and files.
STRESSORS=(vm vm-rw vm-splice mmap mmapfork mmapfixed mprotect mremap madvise msync shm malloc
	pthread futex membarrier mutex fork signal signest sigq sigsegv sigfpe sigtrap
	hdd iomix seek fallocate xattr link symlink rename dir chmod utime fcntl flock lockf)

build() {
	make -C "$CHECKOUT" dist-command
	"$VM/enter" make -s -j"$(nproc)" -C tools/testing/machine
	in_tree cc -g -o crash /ferroce/tools/testing/host/lib/crash.c
	in_tree cc -g -fsanitize=thread -o crash_tsan /ferroce/tools/testing/host/lib/crash.c
}

# as_outside PROGRAM: the machine itself proves the program right.
as_outside() {
	in_tree "/ferroce/build/machine/$1"
	run_line "/ferroce/build/machine/$1"
	run_line --cpus 4 "/ferroce/build/machine/$1"
}

has_a_node() {
	expect_eq "node 0's CPUs" "$(run_line --cpus 3 'cat /sys/devices/system/node/node0/cpulist')" 0-2
}

maps_huge_pages() {
	prints '^HugePages_Total: +2$' run_line 'python3 - <<-EOF | grep HugePages_Total
		import mmap
		MAP_HUGETLB = 0x40000
		pages = mmap.mmap(-1, 4 << 20, mmap.MAP_PRIVATE | MAP_HUGETLB)
		pages[:] = b"huge" * (1 << 20)
		assert pages[-4:] == b"huge"
		print(open("/proc/meminfo").read())
		EOF'
}

needs_no_shared_memory_folder() {
	"$VM/enter" --size 1048576 --tmpfs /dev/shm --size 1048576 --tmpfs /tmp \
		build/dist/bin/ferroce run python3 -c 'assert len(b"x" * (300 << 20))'
}

# Their rings need more mappings in the guest's kernel than the machine allows it.
makes_many_qps() {
	run_line 'echo 1000000 >/proc/sys/vm/max_map_count; python3 - <<-EOF
		import os
		from pyverbs import cq, device, pd, qp
		context = device.Context(name="rxe_a")
		domain = pd.PD(context)
		queue = cq.CQ(context, 16)
		attributes = qp.QPInitAttr(scq=queue, rcq=queue)
		qps = [qp.QP(domain, attributes) for _ in range(100_000)]
		assert len({each.qp_num for each in qps}) == 100_000
		os._exit(0)
		EOF
		on b rping -s -C 3 & wait_for is_listening b 7174; rping -c -a b -C 3 -V'
}

# debug REGEX GDB-ARGUMENTS
debug() {
	prints "$1" run_line "gdb -q -batch $2"
}

stops_at_signals() {
	debug 'signal SIGSEGV.*#0 .*main .*crash.c' '-ex run -ex bt --args ./crash segv'
	debug 'signal SIGFPE.*#0 .*main .*crash.c' '-ex run -ex bt --args ./crash divide'
	debug 'signal SIGABRT.*abort.*main .*crash.c' '-ex run -ex bt --args ./crash abort'
}

watches() {
	debug 'Hardware watchpoint.*Old value = 0.*New value = 42.*change_watched' \
		'-ex start -ex "watch watched" -ex continue --args ./crash none'
}

dumps_core() {
	run_line 'ulimit -c unlimited; ./crash segv || true'
	prints 'signal SIGSEGV.*main .*crash.c.*= 42' \
		in_tree gdb -q -batch -ex bt -ex 'print watched' ./crash core
}

stress() {
	run_line --cpus 3 "stress-ng --verify --sequential 2 --timeout 1 --with $(IFS=,; echo "${STRESSORS[*]}")"
}

step "the programs are built" build
for program in clock coherence size threads signals; do
	test_case "$program" as_outside "$program"
done
test_case "it has a NUMA node" has_a_node
test_case "it maps huge pages" maps_huge_pages
test_case "its memory needs no room in /dev/shm" needs_no_shared_memory_folder
test_case "it makes 100,000 QPs" makes_many_qps
test_case "gdb stops at signals" stops_at_signals
test_case "gdb watches a variable" watches
test_case "gdb reads a core file" dumps_core
test_case ThreadSanitizer says 66 'data race.*change_watched .*crash.c' run_line './crash_tsan race'
test_case stress-ng stress

#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# shellcheck source-path=SCRIPTDIR disable=SC2016
#
# The kernel's consumers under `ferroce run`. The recipes are the manual's own.

source "$(dirname "$0")/lib/cases.sh"
source "$(dirname "$0")/lib/tarball.sh"

# check REMOTE [BACKING]: new bytes go through it, are on host b's disk, and come back.
CHECK='check() {
	head -c 4M /dev/urandom >/run/data
	dd if=/run/data of="$1" bs=256K oflag=direct conv=notrunc status=none
	dd if="${2:-/dev/ram0}" bs=1M count=4 iflag=direct status=none | cmp /run/data
	dd if="$1" bs=4K count=1024 iflag=direct status=none | cmp /run/data
}'

# recipe TITLE
recipe() {
	echo "$CHECK"
	sed -n "/^$1\$/,\$p" "$CHECKOUT/Documentation/storage.rst" | sed -n '/^    /,/^$/{/^$/q;s/^    //p}'
}

# through TITLE DEVICE OPTION...
through() {
	says 0 '^(ferroce: rxe_.: fault: fired[^$]*)?$' run_line --require-traffic --strict "${@:3}" "$(recipe "$1")
		check $2"
}

nvme_recovers_from_a_fault() {
	says 0 "failed: .*REM_ACCESS_ERR|fault: fired" run_line --strict "$(recipe 'NVMe over Fabrics')
		fault a send nth=9 status=REM_ACCESS_ERR
		check /dev/nvme0n1
		dmesg | grep 'Successfully reconnected'"
}

nvme_survives_a_crash() {
	run_line --like connectx "$(recipe 'NVMe over Fabrics')"'
		check /dev/nvme0n1
		crash b
		check /dev/nvme0n1 & client=$!
		wait_for grep -q connecting /sys/class/nvme/nvme0/state
		restart b
		cd /sys/kernel/config/nvmet
		rm ports/1/subsystems/disk
		on b ln -s "$PWD/subsystems/disk" "$PWD/ports/1/subsystems/"
		wait $client'
}

rnbd_fails_over() {
	run_line --nics 2 --like e810 "$(recipe RNBD | sed 's/path=ip:10.0.0.2/& path=ip:10.0.1.2/')"'
		paths=/sys/class/rtrs-client/disk/paths
		echo round-robin >$paths/../mpath_policy
		check /dev/rnbd0
		impair rxe_a --loss 100%
		check /dev/rnbd0
		grep -x disconnected $paths/*10.0.0.2/state
		grep -x connected $paths/*10.0.1.2/state'
}

# The tree has the programs of NFS.
nfs() {
	"$VM/enter" --bind "$PROJECT" /mnt env -C /mnt /ferroce/build/dist/bin/ferroce run --timeout "$PATIENCE" \
		--root --strict --require-traffic --fault 'a drop nth=100' -- sh -ec "$(recipe NFS)
		truncate -s 4M /run/export/file
		check /run/import/file /run/export/file"
}

modules_load() {
	run_line --private-tmp '
		modprobe -a ib_srp ib_srpt ib_iser ib-isert rds_rdma sd_mod target_core_iblock nfsv4 rdma_rxe rdma_ucm
		modprobe brd rd_nr=3
		test -b /dev/ram2
		modprobe -r brd
		test ! -e /sys/module/brd'
	says 1 "no module 'mlx5_ib'; there are: .* nvme_rdma " run modprobe mlx5_ib
}

test_case "checked data goes through NVMe-oF" through 'NVMe over Fabrics' /dev/nvme0n1 --fault 'b drop nth=99'
test_case "checked data goes through RNBD" through RNBD /dev/rnbd0 --fault 'a drop nth=99'
test_case "NVMe-oF fits the lowest limits" through 'NVMe over Fabrics' /dev/nvme0n1 --like lowest
test_case "checked data goes through NFS" nfs
test_case "NVMe-oF recovers from a failed request" nvme_recovers_from_a_fault
test_case "NVMe-oF's client survives a crash and a restart" nvme_survives_a_crash
test_case "RNBD fails over between two NICs" rnbd_fails_over
test_case "modprobe loads and unloads" modules_load

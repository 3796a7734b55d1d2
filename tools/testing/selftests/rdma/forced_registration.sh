#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# With ib_core.force_mr=1, the RDMA core registers memory for each READ and WRITE of a storage target.
#
# QEMU only: it loads the RDMA core afresh

# shellcheck source=tools/testing/selftests/rdma/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=tools/testing/selftests/rdma/lib/nvme.sh
source "$RDMA_LIB/nvme.sh"

# unload_with_users MODULE
unload_with_users() {
	local user

	for user in "/sys/module/$1/holders"/*; do
		[[ ! -e $user ]] || unload_with_users "${user##*/}" || return
	done
	rmmod "$1"
}

# reload_core [PARAMETER=VALUE]
reload_core() {
	unload_with_users ib_core && modprobe ib_core "$@" && modprobe -a ib_uverbs rdma_ucm &&
		load_driver
}

nvme_target() {
	[[ -d /sys/module/ib_core/holders ]] || skip "the RDMA core is built into this kernel"
	reload_core force_mr=1
	defer reload_core
	first_namespace_hosts
	nvme_export rdma
	nvme_connect rdma
	head -c 2M /dev/urandom >/tmp/data
	dd if=/tmp/data of="$NVME_DISK" bs=1M oflag=direct status=none
	dd if="$NVME_DISK" bs=1M count=2 iflag=direct status=none | cmp /tmp/data
}

test_case "NVMe over Fabrics" nvme_target

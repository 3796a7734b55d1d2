#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# shellcheck source-path=SCRIPTDIR
#
# QPs of one device behave as they do over a clean wire, so the cases in loopback.c run on both.

source "$(dirname "$0")/lib.sh"
source "$(dirname "$0")/lib/nvme.sh"

# Kernel consumers name memory by DMA address and by fast registration.
nvme_within_one_device() {
	needs configfs nvme-rdma nvmet-rdma
	NETNS[b]=''
	ip_on b "link set lo up" "link add nic type dummy"
	defer ip link del nic
	add_addresses b nic 2
	add_device b
	nvme_export rdma
	# As in kernel_users.sh, this ends the listener where lockdep has no objection.
	defer delete_device b "${DEV[b]}"
	nvme_connect rdma
	head -c 2M /dev/urandom >/tmp/data
	dd if=/tmp/data of="$NVME_DISK" bs=1M oflag=direct status=none
	dd if=/dev/ram0 bs=1M count=2 iflag=direct status=none | cmp /tmp/data
	dd if="$NVME_DISK" bs=1M count=2 iflag=direct status=none | cmp /tmp/data
	counter_above b rcvd_bytes $((4 << 20))
}

test_case "NVMe over Fabrics, one device" nvme_within_one_device
two_hosts
test_program "two devices" loopback
test_program "one device" env "RDMA_B=$RDMA_A" loopback
test_program "one device, IPv6" env "RDMA_A=$(endpoint a 6)" "RDMA_B=$(endpoint a 6)" \
	loopback -t byte_counters_start_at_the_ip_header

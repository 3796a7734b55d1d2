#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The verbs, one by one. The cases are in verbs_*.c and private_data.c.
#
# Core: it shows the stock kernel's verbs

# shellcheck source=tools/testing/selftests/rdma/lib.sh
source "$(dirname "$0")/lib.sh"

two_hosts
reserve_huge_pages 4
ipv6=(env "RDMA_A=a:${DEV[a]}:${IP6[a]}" "RDMA_B=b:${DEV[b]}:${IP6[b]}")

for topic in rc errors states cq srq unreliable windows regions paging limits; do
	test_program "$topic" "verbs_$topic"
done
test_program "private data" private_data
test_program "private data, IPv6" "${ipv6[@]}" private_data
test_program "unreliable, IPv6" "${ipv6[@]}" verbs_unreliable
test_program "partitions, IPv6" "${ipv6[@]}" verbs_partitions
# QPs of one device take a path of their own.
for topic in rc errors paging; do
	test_program "$topic, one device" env "RDMA_B=$RDMA_A" "verbs_$topic"
done
# Last, since taking a link down costs it its IPv6 addresses.
test_program events verbs_events

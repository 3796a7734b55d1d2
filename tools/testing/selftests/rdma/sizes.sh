#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Messages of awkward sizes arrive intact at every path MTU.

# shellcheck source=tools/testing/selftests/rdma/lib.sh
source "$(dirname "$0")/lib.sh"

around() {
	echo "0,1,2,3,4,5,6,7,$(($1 - 1)),$1,$(($1 + 1)),$((2 * $1)),$((70 * $1 + 1))"
}

LARGE=$(scaled $((16 << 20)))

two_hosts 9000
a6=a:${DEV[a]}:${IP6[a]} b6=b:${DEV[b]}:${IP6[b]}
for mtu in 256 512 1024 2048 4096; do
	small=(traffic --mtu "$mtu" --sizes "$(around "$mtu")")
	test_case "RC, MTU $mtu" "${small[@]}" --ops send,send_imm,write,write_imm,read "$RDMA_A" "$RDMA_B"
	test_case "RC, MTU $mtu, $((LARGE >> 20)) MiB" \
		traffic --mtu "$mtu" --sizes "$LARGE" --ops send,write,read --depth 1 "$RDMA_A" "$RDMA_B"
	test_case "UC, MTU $mtu" "${small[@]}" --type uc --depth 2 "$RDMA_A" "$RDMA_B"
done
test_case "RC, every operation, IPv4" traffic --sizes "$(around 1024)" "$RDMA_A" "$RDMA_B"
test_case "RC, every operation, IPv6" traffic --sizes "$(around 1024)" "$a6" "$b6"
test_case "RC, every operation, one device" traffic --sizes "$(around 1024)" "$RDMA_A" "$RDMA_A"
test_case "RC, $((LARGE >> 20)) MiB, one device" \
	traffic --sizes "$LARGE" --ops send,write,read --depth 1 "$RDMA_A" "$RDMA_A"
test_case "RC, every operation, paged memory" traffic --paged --count 300 "$RDMA_A" "$RDMA_B"
test_case "UD, IPv4" traffic --type ud --sizes 0,1,2,3,4,5,6,7,4095,4096 "$RDMA_A" "$RDMA_B"
test_case "UD, IPv6" traffic --type ud --sizes 0,1,2,3,4,5,6,7,4095,4096 "$a6" "$b6"

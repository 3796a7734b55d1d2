#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Neither a peer nor an ordinary user can harm others. The cases are in hostile_*.c.
#
# Timeout: 600

# shellcheck source=tools/testing/selftests/rdma/lib.sh
source "$(dirname "$0")/lib.sh"

# The user stays in the first namespace, from which both devices can be opened.
NOBODY=(setpriv --reuid=nobody --regid=nogroup --clear-groups --no-new-privs)

ordinary_programs() {
	local gid_a gid_b

	gid_a=$(gid_index a 4) && gid_b=$(gid_index b 4)
	pair cm 7174 "${NOBODY[@]}" rping -s -a "${IP4[b]}" -V -C 3 -- \
		"${NOBODY[@]}" rping -c -a "${IP4[b]}" -V -C 3
	pair tcp 18515 "${NOBODY[@]}" ib_write_bw -F -n 10 -d "${DEV[b]}" -x "$gid_b" -- \
		"${NOBODY[@]}" ib_write_bw -F -n 10 -d "${DEV[a]}" -x "$gid_a" "${IP4[b]}"
	not "${NOBODY[@]}" rdma link del "${DEV[a]}"
}

two_hosts
ip_on a "addr add fd00::99/64 dev veth_a nodad"
# A third host that has the addresses of both.
add_host twin
ip_on twin "link add nic type dummy"
add_addresses twin nic 2
ip_on twin "addr add ${IP6[a]}/64 dev nic nodad"
add_device twin
test_program packets env "RDMA_A=a:${DEV[a]}:${IP6[a]}" "RDMA_B=b:${DEV[b]}:${IP6[b]}" \
	"RDMA_TWIN=twin:${DEV[twin]}:${IP6[b]}" SPARE_ADDRESS=fd00::99 hostile_packets

as_user=("${NOBODY[@]}" env "RDMA_A=:${RDMA_A#*:}" "RDMA_B=:${RDMA_B#*:}")
for program in hostile_rings hostile_verbs verbs_errors; do
	# The checkout may be closed to others.
	install "$(command -v "$program")" /tmp
	test_program "${program#*_}, unprivileged" "${as_user[@]}" "/tmp/$program"
done
test_program "rings, one device" env "RDMA_B=$RDMA_A" hostile_rings
test_case "ordinary programs, unprivileged" ordinary_programs

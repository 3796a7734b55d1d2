#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# shellcheck source-path=SCRIPTDIR disable=SC2016
#
# In strict mode a call that fails says why and where. The scenarios are in lib/refusals.c.

source "$(dirname "$0")/lib/cases.sh"
source "$(dirname "$0")/lib/lines.sh"
source "$(dirname "$0")/lib/tarball.sh"

# is_explained SCENARIO CALL REASON [MARK FILE]: the status stays 0.
is_explained() {
	says 0 "^ferroce: rxe_a: refusals\[[0-9]+\]: $2$NL    $LINE$3$LINE
    called at +[a-z_]+ +$(at "${4:-$1}" "${5:-refusals.c}")" run --strict ./refusals "$1" wrong
	expect_eq "the times that it is shown" "$(grep -c 'failed with' "$SCRATCH/said")" 1
	says 0 '^$' run ./refusals "$1" wrong
	is_silent ./refusals "$1"
}

is_explained_by_the_driver() {
	says 0 "modify_qp from INIT to RTR refused: path_mtu is 9$LINE
    called at +to_rtr +$(at to-rtr scenario.h)" run --strict ./refusals bad_attribute wrong
	not grep 'failed with' "$SCRATCH/said"
}

FAILED='failed with E[A-Z]+'

step "the scenarios are compiled" compile refusals
test_case "no GRH" is_explained no_grh "ibv_modify_qp $FAILED" "needs a GRH" to-rtr scenario.h
test_case "an empty GID index" is_explained empty_gid "ibv_create_ah $FAILED" \
	'sgid_index 9 is empty; the port has 0 \(fe80::[0-9a-f:]+\), 1 \(10.0.0.1\)'
test_case "IPv6 against IPv4" is_explained mixed_families "ibv_modify_qp $FAILED" \
	'0 \(fe80::[0-9a-f:]+\) and dgid is 10.0.0.1' to-rtr scenario.h
test_case "an attribute out of range" is_explained_by_the_driver
test_case "too much room for inline data" is_explained inline_capacity "ibv_create_qp $FAILED" \
	"max_inline_data is 513, but the device's limit is 512"
test_case "too much inline data" is_explained inline_data "ibv_post_send $FAILED" \
	"length is 65, but max_inline_data is 64"
test_case "the same, by ibv_wr_*" is_explained extended_inline "ibv_wr_complete $FAILED" \
	"length is 65, but max_inline_data is 64"
test_case "a post before RTS" is_explained too_early "ibv_post_send $FAILED" "still in INIT"
test_case "a full queue" is_explained full_queue "ibv_post_recv failed with ENOMEM" "receive queue is full"
test_case "bad access flags" is_explained access_flags "ibv_reg_mr $FAILED" "need IBV_ACCESS_LOCAL_WRITE" reg_mr
test_case "read-only memory" is_explained read_only "ibv_reg_mr failed with EFAULT" "is read-only" reg_mr
test_case "a mapped file" is_explained mapped_file "ibv_reg_mr failed with EFAULT" \
	"mapping of $LINE/data cannot be pinned" reg_mr
test_case "an object that is in use" is_explained in_use "ibv_dealloc_pd failed with EBUSY" "still use it"

#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# shellcheck source-path=SCRIPTDIR
#
# Busy keys are revoked promptly. The cases are in revocation.c. Accesses overlap, and so could
# keep a revocation waiting, only with three CPUs or more: FERROCE_CPUS=5 is the hard test.
#
# Core: its races need preemption

source "$(dirname "$0")/lib.sh"

two_hosts
test_program "one device" env "RDMA_B=$RDMA_A" revocation

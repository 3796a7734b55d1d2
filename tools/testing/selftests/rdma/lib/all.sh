# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash source-path=SCRIPTDIR
#
# Everything that tests, the demo and the benchmark share. Only defines things.

RDMA_LIB=${BASH_SOURCE[0]%/*}
source "$RDMA_LIB/basics.sh"
source "$RDMA_LIB/driver.sh"
source "$RDMA_LIB/peer.sh"
source "$RDMA_LIB/hosts.sh"
source "$RDMA_LIB/networks.sh"
source "$RDMA_LIB/counters.sh"
source "$RDMA_LIB/programs.sh"

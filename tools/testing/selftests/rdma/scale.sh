#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# 10,000 contexts and 10,000 QPs. The cases are in scale.c.
#
# Slow: a thousand processes take long under emulation
# Timeout: 600

# shellcheck source=tools/testing/selftests/rdma/lib.sh
source "$(dirname "$0")/lib.sh"

two_hosts
test_program scale scale

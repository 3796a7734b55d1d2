#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Very many objects, and very long messages. The cases are in scale.c.
#
# Slow: a thousand processes and a million windows take long
# Timeout: 600

# shellcheck source=tools/testing/selftests/rdma/lib.sh
source "$(dirname "$0")/lib.sh"

two_hosts
test_program scale env PATIENCE=120 scale

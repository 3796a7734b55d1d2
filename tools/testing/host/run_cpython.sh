#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# shellcheck source-path=SCRIPTDIR
#
# CPython's own tests of what it gets from the kernel pass under `ferroce run`.
#
# Slow: they take minutes

source "$(dirname "$0")/lib/cases.sh"
source "$(dirname "$0")/lib/tree.sh"

step "the command is built" make -C "$CHECKOUT" dist-command
for suite in threading thread mmap os posix fcntl signal; do
	test_case "$suite" run_line "python3 -m test test_$suite"
done

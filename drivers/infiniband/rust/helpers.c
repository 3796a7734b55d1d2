// SPDX-License-Identifier: GPL-2.0
/*
 * Inline functions and macros that Rust cannot call, wrapped as rs_*().
 * This file is also bindgen's input.
 */

#include "compat/helpers.c"
#include "helpers/kernel.c"
#include "helpers/net.c"
#include "helpers/netlink.c"
#include "helpers/verbs.c"

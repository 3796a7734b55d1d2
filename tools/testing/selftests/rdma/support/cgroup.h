/* SPDX-License-Identifier: GPL-2.0 */
/* A memory cgroup for the calling process alone. */
#ifndef SUPPORT_CGROUP_H
#define SUPPORT_CGROUP_H

#include "check.h"

void cgroup_enter(size_t limit);
/* What it has been charged for kernel memory since then. */
long long cgroup_kernel_bytes(void);

#endif

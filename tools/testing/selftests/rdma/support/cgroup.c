// SPDX-License-Identifier: GPL-2.0
#include <sys/stat.h>

#include "cgroup.h"
#include "setting.h"

#define ROOT "/sys/fs/cgroup"

static char folder[64];

void cgroup_enter(size_t limit)
{
	snprintf(folder, sizeof(folder), ROOT "/test-%d", getpid());
	setting_put(ROOT, "cgroup.subtree_control", "+memory");
	CHECK(!mkdir(folder, 0755));
	setting_put(folder, "memory.max", "%zu", limit);
	setting_put(folder, "cgroup.procs", "0");
}

long long cgroup_kernel_bytes(void)
{
	/* Unlike memory.stat, this is never out of date. */
	return setting_get(folder, "memory.current") - setting_sum(folder, "memory.stat", "anon") -
	       setting_sum(folder, "memory.stat", "file");
}

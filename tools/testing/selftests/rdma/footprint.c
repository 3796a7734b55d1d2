// SPDX-License-Identifier: GPL-2.0
/* Prints the KiB of kernel memory in use, or that an idle context or a QP of depth 16 takes. */
#include "support/setting.h"
#include "support/side.h"

/* All that is neither free nor a program's, whichever allocator it came from. */
static long kernel_kib(void)
{
	setting_sum("/proc/sys/vm", "stat_refresh", "");
	return setting_sum("/proc", "meminfo", "MemTotal:") -
	       setting_sum("/proc", "meminfo", "MemFree:") -
	       setting_sum("/proc", "zoneinfo", "count:") * (getpagesize() / KIB) -
	       setting_sum("/proc", "meminfo", "AnonPages:") -
	       setting_sum("/proc", "meminfo", "Cached:");
}

static void open_contexts(struct pair first, int count)
{
	while (count--)
		CHECK(ibv_open_device(first.a->host->context->device));
}

static void connect_qps(struct pair first, int count)
{
	for (; count > 0; count -= 2)
		pair_join(side_sibling(first.a), side_sibling(first.b));
}

int main(int argc, char **argv)
{
	void (*make)(struct pair first, int count) = NULL;
	int count = argc == 3 ? atoi(argv[2]) : 0;
	struct pair first;
	long before;

	if (argc == 2 && !strcmp(argv[1], "kernel"))
		return printf("%ld\n", kernel_kib()) < 0;
	if (count > 0 && !strcmp(argv[1], "contexts"))
		make = open_contexts;
	if (count > 0 && !strcmp(argv[1], "qps"))
		make = connect_qps;
	if (!make) {
		fprintf(stderr, "usage: footprint kernel | footprint contexts|qps COUNT\n");
		return 2;
	}

	first = PAIR(.depth = 16, .sge = 1, .max_inline = 0);
	/* The first batch fills the holes in the slabs. */
	make(first, count);
	before = kernel_kib();
	make(first, count);
	printf("%.2f\n", (double)(kernel_kib() - before) / count);
	return 0;
}

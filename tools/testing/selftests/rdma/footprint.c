// SPDX-License-Identifier: GPL-2.0
/* Prints the KiB of kernel memory that an idle context, or a connected QP of depth 16, takes. */
#include "support/side.h"

/* Adds up the numbers that follow @key at the start of a line. */
static long sum_of(const char *path, const char *key)
{
	FILE *file = fopen(path, "r");
	char line[256], word[64];
	long sum = 0, value;

	CHECK(file);
	while (fgets(line, sizeof(line), file))
		if (sscanf(line, "%63s %ld", word, &value) == 2 && !strcmp(word, key))
			sum += value;
	fclose(file);
	return sum;
}

/* All that is neither free nor a program's, whichever allocator it came from. */
static long kernel_kib(void)
{
	const char *meminfo = "/proc/meminfo";

	sum_of("/proc/sys/vm/stat_refresh", "");
	return sum_of(meminfo, "MemTotal:") - sum_of(meminfo, "MemFree:") -
	       sum_of("/proc/zoneinfo", "count:") * (getpagesize() / KIB) -
	       sum_of(meminfo, "AnonPages:") - sum_of(meminfo, "Cached:");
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

	if (count > 0 && !strcmp(argv[1], "contexts"))
		make = open_contexts;
	if (count > 0 && !strcmp(argv[1], "qps"))
		make = connect_qps;
	if (!make) {
		fprintf(stderr, "usage: footprint contexts|qps COUNT\n");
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

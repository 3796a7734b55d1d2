// SPDX-License-Identifier: GPL-2.0
/* Memory works in any order, past the 65,530 mappings that a host's process can have. */
#include "machine.h"

#define PAGES 80000
/* It has no factor in common with PAGES, so its multiples reach each page once. */
#define STRIDE 7919

static atomic_long *word_of(char *table, long step)
{
	return (atomic_long *)(table + step * STRIDE % PAGES * PAGE);
}

static void fill_and_check(char *table)
{
	for (long step = 0; step < PAGES; step++) {
		CHECK_EQ(*word_of(table, step), 0);
		*word_of(table, step) = step + 1;
	}
	for (long step = 0; step < PAGES; step++)
		CHECK_EQ(*word_of(table, step), step + 1);
}

TEST(scattered_small_pages)
{
	char *table = map_private(PAGES * PAGE);

	madvise(table, PAGES * PAGE, MADV_NOHUGEPAGE);
	fill_and_check(table);
}

TEST(private_memory)
{
	fill_and_check(map_private(PAGES * PAGE));
}

TEST(shared_memory)
{
	fill_and_check(map_shared(PAGES * PAGE));
}

TEST(transparent_huge_pages)
{
	char *table = map_private(PAGES * PAGE);

	madvise(table, PAGES * PAGE, MADV_HUGEPAGE);
	fill_and_check(table);

	/* This splits a huge page. */
	CHECK_EQ(madvise(word_of(table, 1), PAGE, MADV_DONTNEED), 0);
	for (long step = 0; step < PAGES; step++)
		CHECK_EQ(*word_of(table, step), step == 1 ? 0 : step + 1);
}

TEST_HARNESS_MAIN

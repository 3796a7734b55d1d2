// SPDX-License-Identifier: GPL-2.0
/* FLUSH to persistence, on the persistent memory that DAX_DEVICE names. */
#include <fcntl.h>
#include <sys/mman.h>

#include "support/cases.h"

#define SIZE (2 * MIB)

TEST(flush_of_a_range_and_of_a_region)
{
	int fd = open(getenv("DAX_DEVICE") ?: "", O_RDWR);
	void *memory = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	struct pair p = PAIR();

	CHECK(memory != MAP_FAILED);
	side_use_region(p.b, ibv_reg_mr(host_b()->pd, memory, SIZE, FULL_ACCESS | FLUSH_ACCESS),
			p.a);
	pattern_fill(p.a->buffer, 20000, 1);
	POST(p.a, RDMA_WRITE, .remote = 5, .length = 20000, .unsignaled = true);
	RUN(p.a, SUCCESS, FLUSH, .remote = 5, .length = 20000, .value = IBV_FLUSH_PERSISTENT);
	CHECK_PATTERN(p.b->buffer + 5, 20000, 1);
	RUN(p.a, SUCCESS, FLUSH, .value = IBV_FLUSH_PERSISTENT | IBV_FLUSH_GLOBAL,
	    .whole_region = true);
	RUN(p.a, REM_ACCESS_ERR, FLUSH, .remote = 1, .length = SIZE, .value = IBV_FLUSH_PERSISTENT);
}

TEST_HARNESS_MAIN

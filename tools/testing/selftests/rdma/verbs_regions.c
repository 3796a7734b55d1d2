// SPDX-License-Identifier: GPL-2.0
/* Pinned regions: addressing, FLUSH and re-registration. */
#include "support/cases.h"
#include "support/command.h"

static void check_write_and_read(struct pair p, size_t length)
{
	pattern_fill(p.a->buffer, length, 1);
	RUN(p.a, SUCCESS, RDMA_WRITE, .length = length);
	CHECK_PATTERN(p.b->buffer, length, 1);
	pattern_fill(p.b->buffer, length, 2);
	RUN(p.a, SUCCESS, RDMA_READ, .length = length);
	CHECK_PATTERN(p.a->buffer, length, 2);
}

TEST(region_at_another_address)
{
	uint64_t iova = 0x7700000000 + 123;
	struct pair p = PAIR();

	side_use_region(p.b, ibv_reg_mr_iova(host_b()->pd, p.b->buffer + 123, 3 * PAGE, iova,
					     FULL_ACCESS), p.a);
	p.a->peer.addr = iova;
	check_write_and_read(p, 3 * PAGE);
	RUN(p.a, REM_ACCESS_ERR, RDMA_WRITE, .remote = -1, .length = 1);
}

TEST(empty_region_covers_nothing)
{
	struct pair p = PAIR();
	struct ibv_mr *mr = ibv_reg_mr(host_b()->pd, p.b->buffer, 0, FULL_ACCESS);

	CHECK(mr);
	RUN(p.a, SUCCESS, RDMA_WRITE, .rkey = mr->rkey);
	RUN(p.a, REM_ACCESS_ERR, RDMA_WRITE, .length = 1, .rkey = mr->rkey);
	CHECK_EQ(ibv_dereg_mr(mr), 0);
}

TEST(deregistered_region_is_closed)
{
	struct pair p = PAIR();

	check_write_and_read(p, 100);
	CHECK_EQ(ibv_dereg_mr(p.b->mr), 0);
	RUN(p.a, REM_ACCESS_ERR, RDMA_WRITE, .length = 100);
}

TEST(flush_for_global_visibility)
{
	struct pair p = PAIR();

	pattern_fill(p.a->buffer, 20000, 1);
	POST(p.a, RDMA_WRITE, .length = 20000, .unsignaled = true);
	CHECK_EQ(RUN(p.a, SUCCESS, FLUSH, .length = 20000, .value = IBV_FLUSH_GLOBAL).opcode,
		 IBV_WC_FLUSH);
	CHECK_PATTERN(p.b->buffer, 20000, 1);
	RUN(p.a, SUCCESS, FLUSH, .value = IBV_FLUSH_GLOBAL, .whole_region = true);
	RUN(p.a, REM_ACCESS_ERR, FLUSH, .remote = 1, .length = p.b->options.size,
	    .value = IBV_FLUSH_GLOBAL);
}

TEST(flush_needs_the_right_for_its_type)
{
	RUN(PAIR().a, REM_ACCESS_ERR, FLUSH, .length = 8, .value = IBV_FLUSH_PERSISTENT);
	RUN(PAIR(.mr_access = FULL_ACCESS).a, REM_ACCESS_ERR, FLUSH, .length = 8,
	    .value = IBV_FLUSH_GLOBAL);
}

TEST(ordinary_memory_cannot_promise_persistence)
{
	CHECK(!ibv_reg_mr(host_a()->pd, map_memory(PAGE), PAGE,
			  FULL_ACCESS | IBV_ACCESS_FLUSH_PERSISTENT));
}

TEST(reregistration_changes_the_rights)
{
	struct pair p = PAIR(.mr_access = IBV_ACCESS_LOCAL_WRITE);
	struct ibv_mr *mr = p.b->mr;

	CHECK_EQ(reregister(mr, IBV_REREG_MR_CHANGE_ACCESS, mr->pd, NULL, FULL_ACCESS), 0);
	side_use_region(p.b, mr, p.a);
	check_write_and_read(p, 5000);
	CHECK_EQ(reregister(mr, IBV_REREG_MR_CHANGE_ACCESS, mr->pd, NULL,
			    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ), 0);
	side_use_region(p.b, mr, p.a);
	RUN(p.a, SUCCESS, RDMA_READ, .length = 8);
	RUN(p.a, REM_ACCESS_ERR, RDMA_WRITE, .length = 8);
}

TEST(reregistration_changes_the_pd)
{
	struct pair p = PAIR();
	struct ibv_pd *other = ibv_alloc_pd(host_b()->context);
	struct ibv_mr *mr;

	CHECK(other);
	mr = new_region(other, 2 * PAGE, FULL_ACCESS);
	CHECK_EQ(reregister(mr, IBV_REREG_MR_CHANGE_PD, host_b()->pd, NULL, 0), 0);
	side_use_region(p.b, mr, p.a);
	check_write_and_read(p, 5000);
	CHECK_EQ(reregister(mr, IBV_REREG_MR_CHANGE_PD, other, NULL, 0), 0);
	side_use_region(p.b, mr, p.a);
	RUN(p.a, REM_ACCESS_ERR, RDMA_WRITE, .length = 8);
	CHECK_EQ(ibv_dereg_mr(mr), 0);
	CHECK_EQ(ibv_dealloc_pd(other), 0);
}

/* Pages pinned for reading may be shared, such as the zero page that backs this region. */
TEST(reregistration_never_writes_to_pages_pinned_for_reading)
{
	struct pair p = PAIR();
	struct ibv_mr *mr = new_region(host_b()->pd, 2 * PAGE, IBV_ACCESS_REMOTE_READ);
	int error = reregister(mr, IBV_REREG_MR_CHANGE_ACCESS, mr->pd, NULL, FULL_ACCESS);

	side_use_region(p.b, mr, p.a);
	if (error)
		RUN(p.a, REM_ACCESS_ERR, RDMA_WRITE, .length = 8);
	else
		check_write_and_read(p, 5000);
	CHECK(all_zero(map_memory(PAGE), PAGE));
}

TEST_HARNESS_MAIN

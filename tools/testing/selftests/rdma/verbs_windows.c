// SPDX-License-Identifier: GPL-2.0
/* Memory windows and invalidation. The window covers the second page of b's buffer. */
#include "support/cases.h"

/* Only a window opens this region to the peer. */
#define CLOSED .mr_access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND

static void bind_type_1(struct side *side, struct ibv_mw *mw, size_t length, unsigned int access,
			enum ibv_wc_status status)
{
	struct ibv_mw_bind bind = {
		.send_flags = IBV_SEND_SIGNALED,
		.bind_info = { side->mr, (uintptr_t)side->buffer + PAGE, length, access },
	};

	CHECK_EQ(ibv_bind_mw(side->qp, mw, &bind), 0);
	expect_wc_at(__FILE__, __LINE__, side->send_cq, status, 0);
}

static struct ibv_mw *open_window(struct side *side, enum ibv_mw_type type, unsigned int access)
{
	struct ibv_mw *mw = new_window(side, type);

	if (type == IBV_MW_TYPE_1)
		bind_type_1(side, mw, PAGE, access, IBV_WC_SUCCESS);
	else
		bind_window(side, mw, PAGE, PAGE, access);
	return mw;
}

static void expect_open(struct pair p, uint32_t rkey)
{
	pattern_fill(p.a->buffer, PAGE, rkey);
	RUN(p.a, SUCCESS, RDMA_WRITE, .remote = PAGE, .length = PAGE, .rkey = rkey);
	CHECK_PATTERN(p.b->buffer + PAGE, PAGE, rkey);
}

static void expect_closed(struct pair p, uint32_t rkey)
{
	RUN(p.a, REM_ACCESS_ERR, RDMA_WRITE, .remote = PAGE, .length = 8, .rkey = rkey);
}

#define FOR_BOTH_TYPES(type) for (enum ibv_mw_type type = 1; type <= 2; type++)

TEST(gives_every_right_within_its_range)
{
	FOR_BOTH_TYPES(type) {
		struct pair p = PAIR(CLOSED);
		uint32_t rkey = open_window(p.b, type, REMOTE_ACCESS)->rkey;

		expect_open(p, rkey);
		RUN(p.a, SUCCESS, RDMA_READ, .offset = PAGE, .remote = PAGE, .length = PAGE,
		    .rkey = rkey);
		CHECK_PATTERN(p.a->buffer + PAGE, PAGE, rkey);
		RUN(p.a, SUCCESS, ATOMIC_FETCH_AND_ADD, .remote = PAGE, .length = 8, .value = 1,
		    .rkey = rkey);
		CHECK_EQ(*word_at(p.b, PAGE), pattern_word(rkey, 0) + 1);
		RUN(p.a, REM_ACCESS_ERR, RDMA_WRITE, .remote = 2 * PAGE - 7, .length = 8,
		    .rkey = rkey);
	}
}

TEST(gives_no_other_right)
{
	FOR_BOTH_TYPES(type) {
		struct pair p = PAIR();

		expect_closed(p, open_window(p.b, type, IBV_ACCESS_REMOTE_READ)->rkey);
	}
}

TEST(holds_its_region_until_deallocated)
{
	FOR_BOTH_TYPES(type) {
		struct pair p = PAIR(CLOSED);
		struct ibv_mw *mw = open_window(p.b, type, REMOTE_ACCESS);
		uint32_t rkey = mw->rkey;

		CHECK(ibv_dereg_mr(p.b->mr));
		expect_open(p, rkey);
		CHECK_EQ(ibv_dealloc_mw(mw), 0);
		expect_closed(p, rkey);
		CHECK_EQ(ibv_dereg_mr(p.b->mr), 0);
	}
}

TEST(type_1_rebind_retires_the_old_key)
{
	struct pair p = PAIR(CLOSED);
	struct ibv_mw *mw = open_window(p.b, IBV_MW_TYPE_1, REMOTE_ACCESS);
	uint32_t old = mw->rkey;

	bind_type_1(p.b, mw, PAGE, REMOTE_ACCESS, IBV_WC_SUCCESS);
	expect_open(p, mw->rkey);
	expect_closed(p, old);
}

TEST(type_1_serves_every_qp_and_type_2_only_its_own)
{
	struct pair p = PAIR(CLOSED);
	struct pair q = pair_join(side_sibling(p.a), side_sibling(p.b));

	expect_open(q, open_window(p.b, IBV_MW_TYPE_1, REMOTE_ACCESS)->rkey);
	expect_closed(q, open_window(p.b, IBV_MW_TYPE_2, REMOTE_ACCESS)->rkey);
}

TEST(type_2_zero_based)
{
	struct pair p = PAIR(CLOSED);
	struct ibv_mw *mw = open_window(p.b, IBV_MW_TYPE_2, REMOTE_ACCESS | IBV_ACCESS_ZERO_BASED);

	p.a->peer.addr = -PAGE;
	expect_open(p, mw->rkey);
}

TEST(local_invalidate)
{
	struct pair p = PAIR(CLOSED);
	uint32_t rkey = open_window(p.b, IBV_MW_TYPE_2, REMOTE_ACCESS)->rkey;

	expect_open(p, rkey);
	CHECK_EQ(RUN(p.b, SUCCESS, LOCAL_INV, .rkey = rkey).opcode, IBV_WC_LOCAL_INV);
	expect_closed(p, rkey);
}

TEST(send_with_invalidate)
{
	struct pair p = PAIR(CLOSED);
	uint32_t rkey = open_window(p.b, IBV_MW_TYPE_2, REMOTE_ACCESS)->rkey;
	struct ibv_wc wc;

	RECEIVE(p.b, .length = 3000);
	RUN(p.a, SUCCESS, SEND_WITH_INV, .length = 3000, .rkey = rkey);
	wc = EXPECT_WC(p.b->recv_cq, SUCCESS, 0);
	CHECK_EQ(wc.invalidated_rkey, rkey);
	expect_closed(p, rkey);
	CHECK(wc.wc_flags & IBV_WC_WITH_INV);
}

TEST(bind_needs_a_region_that_allows_it)
{
	struct pair p = PAIR(.mr_access = FULL_ACCESS);

	bind_type_1(p.b, new_window(p.b, IBV_MW_TYPE_1), PAGE, REMOTE_ACCESS, IBV_WC_MW_BIND_ERR);
}

TEST(bind_stays_within_the_region)
{
	struct pair p = PAIR(.size = 2 * PAGE);

	bind_type_1(p.b, new_window(p.b, IBV_MW_TYPE_1), PAGE + 1, REMOTE_ACCESS,
		    IBV_WC_MW_BIND_ERR);
}

TEST(bind_cannot_make_a_read_only_region_writable)
{
	struct pair p = PAIR(.mr_access = IBV_ACCESS_MW_BIND);

	bind_type_1(p.b, new_window(p.b, IBV_MW_TYPE_1), PAGE, IBV_ACCESS_REMOTE_WRITE,
		    IBV_WC_MW_BIND_ERR);
}

TEST(type_2_cannot_be_bound_twice)
{
	struct pair p = PAIR();
	struct ibv_mw *mw = open_window(p.b, IBV_MW_TYPE_2, REMOTE_ACCESS);

	RUN(p.b, MW_BIND_ERR, BIND_MW, .mw = mw, .rkey = ibv_inc_rkey(mw->rkey), .length = 8);
}

TEST_HARNESS_MAIN

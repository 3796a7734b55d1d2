// SPDX-License-Identifier: GPL-2.0
/* A process that passes what it likes to the verbs, or wants at memory that is not its own. */
#include "support/cases.h"
#include "support/command.h"

#define ANY() PICK(0, 1, 2, 7, 8, 31, 32, 128, 129, 255, 1 << 24, 1U << 31, -1, random_word())

TEST(random_attributes_are_taken_or_refused_whole)
{
	struct pair p = PAIR();
	int taken = 0, refused = 0;

	for (int round = 0; round < 1000; round++) {
		enum ibv_qp_state before = side_state(p.a), next = before + 1;
		struct ibv_qp_attr attr;
		uint8_t *numbers = &attr.en_sqd_async_notify;
		int mask;

		if (before > IBV_QPS_RTR)
			next = PICK(IBV_QPS_RESET, IBV_QPS_RTS, IBV_QPS_SQD, IBV_QPS_ERR);
		mask = side_transition(p.a, next, &attr);
		if (before > IBV_QPS_RTR)
			mask = IBV_QP_STATE;
		/* The address stays right: a wrong one only makes the core wait for ARP. */
		mask ^= PICK(0, 0, 1 << random_word() % 26) & ~IBV_QP_ALT_PATH;
		attr.qp_state = PICK(next, next, next, random_word() % 9);
		*(uint32_t *)(uintptr_t)PICK((uintptr_t)&attr.path_mtu, (uintptr_t)&attr.rq_psn,
					     (uintptr_t)&attr.dest_qp_num,
					     (uintptr_t)&attr.qp_access_flags,
					     (uintptr_t)&attr.path_mig_state) = ANY();
		numbers[random_word() % (&attr.alt_timeout - numbers)] = ANY();

		if (ibv_modify_qp(p.a->qp, &attr, mask)) {
			refused++;
			CHECK_EQ(side_state(p.a), before);
		} else {
			taken++;
			CHECK_EQ(side_state(p.a), mask & IBV_QP_STATE ? attr.qp_state : before);
		}
	}
	CHECK(taken > 100 && refused > 100);
	side_reconnect(p.a, side_card(p.b));
	exchange(p.a, p.b, 100);
}

TEST(requests_in_commands_are_refused)
{
	struct pair p = PAIR();
	uint64_t response[16];
	struct {
		struct ib_uverbs_post_send command;
		struct ib_uverbs_send_wr request;
	} send = { { (uintptr_t)response, p.a->qp->handle, 1, 0, sizeof(send.request) }, {} };
	struct {
		struct ib_uverbs_post_recv command;
		struct ib_uverbs_recv_wr request;
	} recv = { { (uintptr_t)response, p.a->qp->handle, 1, 0, sizeof(recv.request) }, {} };
	struct ib_uverbs_poll_cq poll = { (uintptr_t)response, p.a->send_cq->handle, 1 };
	struct ibv_context *context = host_a()->context;

	CHECK_EQ(try_command(context, IB_USER_VERBS_CMD_POST_SEND, &send, sizeof(send), 8), EINVAL);
	CHECK_EQ(try_command(context, IB_USER_VERBS_CMD_POST_RECV, &recv, sizeof(recv), 8),
		 EOPNOTSUPP);
	CHECK_EQ(try_command(context, IB_USER_VERBS_CMD_POST_SRQ_RECV, &recv, sizeof(recv), 8),
		 EOPNOTSUPP);
	CHECK_EQ(try_command(context, IB_USER_VERBS_CMD_POLL_CQ, &poll, sizeof(poll), 64),
		 EOPNOTSUPP);
	exchange(p.a, p.b, 100);
}

TEST(regions_that_wrap_are_refused)
{
	struct ibv_pd *pd = host_a()->pd;
	void *memory = map_memory(PAGE);

	for (int paged = 0; paged <= IBV_ACCESS_ON_DEMAND; paged += IBV_ACCESS_ON_DEMAND) {
		CHECK(!ibv_reg_mr_iova2(pd, memory, SIZE_MAX - PAGE, 0, FULL_ACCESS | paged));
		CHECK(!ibv_reg_mr_iova2(pd, memory, 2 * PAGE, -PAGE, FULL_ACCESS | paged));
	}
}

TEST(local_ranges_that_wrap_are_errors)
{
	size_t offsets[] = { -1, -8, 1UL << 32, 1UL << 63 };

	for (size_t i = 0; i < ARRAY_SIZE(offsets); i++) {
		RUN(PAIR().a, LOC_PROT_ERR, RDMA_WRITE, .offset = offsets[i], .length = 16);
		RUN(PAIR().a, LOC_PROT_ERR, RDMA_READ, .offset = offsets[i], .length = 16);
	}
}

TEST(implicit_region_does_not_reach_the_kernel)
{
	uint64_t addresses[] = { 0xffff888000000000, 0xffffffff81000000, 0xffffffffff600000 };
	struct ibv_mr *all = ibv_reg_mr(host_a()->pd, NULL, SIZE_MAX,
					FULL_ACCESS | IBV_ACCESS_ON_DEMAND);

	CHECK(all);
	for (size_t i = 0; i < ARRAY_SIZE(addresses); i++) {
		struct pair p = PAIR();

		RUN(p.a, LOC_PROT_ERR, RDMA_WRITE, .offset = addresses[i] - (uintptr_t)p.a->buffer,
		    .length = 8, .lkey = all->lkey);
		CHECK(all_zero(p.b->buffer, 8));
	}
}

TEST(keys_of_another_context_are_useless)
{
	struct ibv_mr *secret = new_region(host_open(getenv("RDMA_B"))->pd, PAGE, FULL_ACCESS);
	struct pair remote = PAIR(), local = PAIR();

	memset(secret->addr, 1, PAGE);
	remote.a->peer.addr = (uintptr_t)secret->addr;
	RUN(remote.a, REM_ACCESS_ERR, RDMA_READ, .length = 8, .rkey = secret->rkey);
	RUN(local.b, LOC_PROT_ERR, RDMA_WRITE, .length = 8, .lkey = secret->lkey,
	    .offset = (uint8_t *)secret->addr - local.b->buffer);
	CHECK(all_zero(remote.a->buffer, 8) && all_zero(local.a->buffer, 8));
}

#define SAMPLES 500

static int repeats(const uint32_t *values)
{
	int count = 0;

	for (int i = 0; i < SAMPLES; i++)
		for (int j = 0; j < i; j++)
			count += values[i] == values[j];
	return count;
}

/* By chance, random keys would fail this less than once in a billion runs. */
TEST(keys_are_unpredictable_and_not_reused_soon)
{
	uint32_t keys[SAMPLES], steps[SAMPLES];
	void *memory = map_memory(PAGE);

	for (int i = 0; i < SAMPLES; i++) {
		struct ibv_mr *mr = ibv_reg_mr(host_a()->pd, memory, PAGE, FULL_ACCESS);

		CHECK(mr);
		keys[i] = mr->rkey;
		steps[i] = keys[i] - keys[i ? i - 1 : 0];
		CHECK_EQ(ibv_dereg_mr(mr), 0);
	}
	CHECK(repeats(keys) < 2 && repeats(steps) < 2);
	for (int bit = 0; bit < 32; bit++) {
		int ones = 0;

		for (int i = 0; i < SAMPLES; i++)
			ones += keys[i] >> bit & 1;
		CHECK(ones > SAMPLES / 3 && ones < 2 * SAMPLES / 3);
	}
}

TEST(qp_numbers_are_not_reused_soon)
{
	struct side *first = side_create(host_a(), OPTIONS(.depth = 1));
	uint32_t numbers[SAMPLES];

	for (int i = 0; i < SAMPLES; i++) {
		struct ibv_qp *qp = side_sibling(first)->qp;

		numbers[i] = qp->qp_num;
		CHECK_EQ(ibv_destroy_qp(qp), 0);
	}
	CHECK_EQ(repeats(numbers), 0);
}

TEST_HARNESS_MAIN

// SPDX-License-Identifier: GPL-2.0
/* Each size that the device reports can be had, and one more is refused. */
#include "support/cases.h"
#include "support/cgroup.h"

#define LIMITS (host_limits(host_a()).orig_attr)
#define MAX_INLINE 512

/* Returns an errno. */
static int try_qp(struct ibv_qp_cap cap)
{
	struct ibv_cq *cq = ibv_create_cq(host_a()->context, 1, NULL, NULL, 0);
	struct ibv_qp_init_attr init = {
		.qp_type = IBV_QPT_RC, .send_cq = cq, .recv_cq = cq, .cap = cap
	};
	struct ibv_qp *qp = ibv_create_qp(host_a()->pd, &init);

	if (!qp)
		return errno;
	CHECK(init.cap.max_send_wr >= cap.max_send_wr && init.cap.max_recv_wr >= cap.max_recv_wr);
	return ibv_destroy_qp(qp);
}

static int try_srq(struct ibv_srq_attr attr)
{
	struct ibv_srq_init_attr init = { .attr = attr };
	struct ibv_srq *srq = ibv_create_srq(host_a()->pd, &init);

	return srq ? ibv_destroy_srq(srq) : errno;
}

static int try_cq(int entries)
{
	struct ibv_cq *cq = ibv_create_cq(host_a()->context, entries, NULL, NULL, 0);

	return cq ? ibv_destroy_cq(cq) : errno;
}

#define QP(...) try_qp((struct ibv_qp_cap){ __VA_ARGS__ })
#define SRQ(...) try_srq((struct ibv_srq_attr){ __VA_ARGS__ })

/* @attempt uses "size". */
#define CHECK_LIMIT(limit, attempt)		\
	do {					\
		int size = (limit);		\
						\
		CHECK_EQ(attempt, 0);		\
		size++;				\
		CHECK_EQ(attempt, EINVAL);	\
	} while (0)

TEST(queue_depths)
{
	CHECK_LIMIT(LIMITS.max_qp_wr, QP(.max_send_wr = size));
	CHECK_LIMIT(LIMITS.max_qp_wr, QP(.max_recv_wr = size));
	CHECK_LIMIT(LIMITS.max_srq_wr, SRQ(.max_wr = size));
	CHECK_LIMIT(LIMITS.max_cqe, try_cq(size));
}

TEST(entry_sizes)
{
	CHECK_LIMIT(LIMITS.max_sge, QP(.max_send_sge = size));
	CHECK_LIMIT(LIMITS.max_sge, QP(.max_recv_sge = size));
	CHECK_LIMIT(LIMITS.max_srq_sge, SRQ(.max_wr = 1, .max_sge = size));
	CHECK_LIMIT(MAX_INLINE, QP(.max_inline_data = size));
}

static int try_reads(int initiator, int responder)
{
	struct options options = OPTIONS(.rd_atomic = initiator, .dest_rd_atomic = responder);

	return side_try_connect(pair_introduce(options).a);
}

TEST(outstanding_reads)
{
	int most = LIMITS.max_qp_rd_atom;
	struct pair p = PAIR(.depth = most, .rd_atomic = most);

	CHECK_LIMIT(LIMITS.max_qp_init_rd_atom, try_reads(size, 1));
	CHECK_LIMIT(most, try_reads(1, size));
	for (int i = 0; i < most; i++)
		POST(p.a, ATOMIC_FETCH_AND_ADD, .id = i, .length = 8, .value = 1);
	for (int i = 0; i < most; i++)
		EXPECT_WC(p.a->send_cq, SUCCESS, i);
	CHECK_EQ(*word_at(p.b, 0), most);
}

TEST(members_of_a_multicast_group)
{
	struct side *first = side_create(host_a(), OPTIONS(.type = IBV_QPT_UD));
	union ibv_gid group = parse_gid("ff0e::1:2");

	for (int i = 0; i < LIMITS.max_mcast_qp_attach; i++)
		CHECK_EQ(ibv_attach_mcast(side_sibling(first)->qp, &group, 0), 0);
	CHECK_EQ(ibv_attach_mcast(first->qp, &group, 0), ENOMEM);
}

TEST(message_past_the_longest)
{
	uint32_t too_long = host_port(host_a()).max_msg_sz + 1;
	struct pair p = PAIR(.size = too_long, .mr_access = FULL_ACCESS | IBV_ACCESS_ON_DEMAND);

	RUN(p.a, LOC_LEN_ERR, RDMA_WRITE, .length = too_long);
}

#define CHECK_CHARGED(bytes, made)				\
	do {							\
		long long before = cgroup_kernel_bytes();	\
								\
		CHECK(made);					\
		CHECK(cgroup_kernel_bytes() - before > (long long)(bytes));	\
	} while (0)

/* No entry is shorter than 64 bytes. The rest allows for the cgroup's batching. */
TEST(queues_are_charged_to_the_cgroup)
{
	int entries = 128 * KIB - 1;
	size_t least = 6 * MIB;
	struct side *side;

	cgroup_enter(256 * MIB);
	side = side_create(host_a(), OPTIONS(.sge = 1));
	CHECK_CHARGED(least, ibv_create_cq(host_a()->context, entries, NULL, NULL, 0));
	CHECK_CHARGED(least, !ibv_resize_cq(side->send_cq, entries));
	CHECK_CHARGED(least, new_srq(host_a(), entries));
	side->options.depth = entries;
	CHECK_CHARGED(2 * least, side_sibling(side));
}

TEST(queue_beyond_the_cgroups_limit_is_refused)
{
	int most = LIMITS.max_cqe;
	struct pair p = PAIR();

	/*
	 * The kernel frees a failed allocation later, and until then the cgroup is full. So the
	 * first round touches every page that the second needs.
	 */
	for (int round = 0; round < 2; round++) {
		int error = try_cq(round ? most : most + 1);

		usleep(5 * QUIET_MS * 1000);
		CHECK_EQ(error, round ? ENOMEM : EINVAL);
		if (!round)
			cgroup_enter(32 * MIB);
	}
	exchange(p.a, p.b, 100);
}

TEST_HARNESS_MAIN

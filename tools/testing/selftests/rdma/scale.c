// SPDX-License-Identifier: GPL-2.0
/* Very many objects, and very long messages. */
#include <glob.h>

#include "support/cases.h"
#include "support/cgroup.h"
#include "support/pump.h"

#define PROCESSES 1000
#define CONTEXTS_EACH 10
#define CONNECTIONS 5000
/* Workqueues start and stop a few threads as they please. */
#define SPARE_THREADS 50

static long count_processes(void)
{
	glob_t found;

	CHECK_EQ(glob("/proc/[0-9]*", GLOB_NOSORT, NULL, &found), 0);
	return found.gl_pathc;
}

static long count_sockets(const struct host *host)
{
	long count;
	FILE *file;

	host_enter(host);
	file = fopen("/proc/self/net/sockstat", "r");
	CHECK(file);
	CHECK_EQ(fscanf(file, "sockets: used %ld", &count), 1);
	fclose(file);
	return count;
}

/* Reports whether all its contexts work, and keeps them until @release closes. */
static _Noreturn void hold_contexts(struct ibv_device *device, int report, int release)
{
	bool working = true;

	for (int i = 0; i < CONTEXTS_EACH && working; i++) {
		struct ibv_context *context = ibv_open_device(device);

		working = context && ibv_alloc_pd(context);
	}
	_exit(write(report, &working, 1) != 1 || read(release, &working, 1));
}

TEST(ten_thousand_contexts_over_a_thousand_processes)
{
	long processes = count_processes(), sockets = count_sockets(host_a());
	struct pair p = PAIR();
	int report[2], release[2], status;
	bool working;

	CHECK(!pipe(report) && !pipe(release));
	for (int i = 0; i < PROCESSES; i++) {
		pid_t child = fork();

		CHECK(child >= 0);
		if (!child) {
			close(release[1]);
			hold_contexts(host_a()->context->device, report[1], release[0]);
		}
		CHECK(readable(report[0], PATIENCE_MS) && read(report[0], &working, 1) == 1);
		if (!working)
			FAIL("process %d could not open its contexts", i);
	}
	CHECK(count_processes() < processes + PROCESSES + SPARE_THREADS);
	CHECK(count_sockets(host_a()) <= sockets);
	exchange(p.a, p.b, 100);

	close(release[1]);
	for (int i = 0; i < PROCESSES; i++)
		CHECK(wait(&status) > 0 && !status);
}

TEST(ten_thousand_connected_qps_each_carry_a_message)
{
	long processes = count_processes(), sockets = count_sockets(host_a());
	static struct pair pairs[CONNECTIONS];

	pairs[0] = PAIR();
	for (int i = 1; i < CONNECTIONS; i++)
		pairs[i] = pair_join(side_sibling(pairs[0].a), side_sibling(pairs[0].b));
	CHECK(count_processes() < processes + SPARE_THREADS);
	CHECK(count_sockets(host_a()) <= sockets);
	for (int i = 0; i < CONNECTIONS; i++) {
		CHECK_EQ(exchange(pairs[i].a, pairs[i].b, 100).qp_num, pairs[i].b->qp->qp_num);
		CHECK_EQ(exchange(pairs[i].b, pairs[i].a, 100).qp_num, pairs[i].a->qp->qp_num);
	}
}

#define BATCH 500
#define BATCHES 10

struct cost {
	double make_us;
	double message_us;
	double kib;
};

/* Adds connections whose QPs each have a region, and gives the cost for each such QP. */
static struct cost add_batch(struct pair first, struct pair *pairs)
{
	long long start = now_ms(), bytes = cgroup_kernel_bytes(), made;

	for (struct pair *p = pairs; p < pairs + BATCH; p++) {
		*p = pair_join(side_sibling(first.a), side_sibling(first.b));
		side_use_region(p->a, ibv_reg_mr(host_a()->pd, first.a->buffer, PAGE, FULL_ACCESS),
				p->b);
		side_use_region(p->b, ibv_reg_mr(host_b()->pd, first.b->buffer, PAGE, FULL_ACCESS),
				p->a);
	}
	made = now_ms();
	for (struct pair *p = pairs; p < pairs + BATCH; p++) {
		RUN(p->a, SUCCESS, RDMA_WRITE, .length = 100);
		RUN(p->b, SUCCESS, RDMA_WRITE, .length = 100);
	}
	return (struct cost){
		.make_us = (made - start) * 1000.0 / (2 * BATCH),
		.message_us = (now_ms() - made) * 1000.0 / (2 * BATCH),
		.kib = (cgroup_kernel_bytes() - bytes) / 1024.0 / (2 * BATCH),
	};
}

/* Times are only printed: a test cannot judge them on a busy host. */
TEST(memory_for_each_qp_and_region_stays_flat_under_a_cap)
{
	static struct pair pairs[BATCHES][BATCH];
	struct pair first = PAIR(.sge = 1, .max_inline = 0);
	double first_kib = 0;

	cgroup_enter(300 * MIB);
	for (int batch = 0; batch < BATCHES; batch++) {
		struct cost cost = add_batch(first, pairs[batch]);

		printf("# up to %5d: %.0f us to make, %.0f us a message, %.1f KiB\n",
		       (batch + 1) * 2 * BATCH, cost.make_us, cost.message_us, cost.kib);
		first_kib = first_kib ?: cost.kib;
		CHECK(cost.kib < 1.15 * first_kib);
	}
	for (int batch = BATCHES - 1; batch >= 0; batch--) {
		long long start = now_ms();

		for (struct pair *p = pairs[batch]; p < pairs[batch] + BATCH; p++)
			CHECK(!ibv_destroy_qp(p->a->qp) && !ibv_dereg_mr(p->a->mr) &&
			      !ibv_destroy_qp(p->b->qp) && !ibv_dereg_mr(p->b->mr));
		printf("# from  %5d: %.0f us to destroy\n", (batch + 1) * 2 * BATCH,
		       (now_ms() - start) * 1000.0 / (2 * BATCH));
	}
}

/* The counts of all kinds of object are kept by the same code. Windows are the cheapest. */
TEST(as_many_windows_as_reported_and_no_more)
{
	struct ibv_mw *last = NULL;

	for (int i = host_limits(host_a()).orig_attr.max_mw; i > 0; i--)
		CHECK((last = ibv_alloc_mw(host_a()->pd, IBV_MW_TYPE_1)));
	CHECK(!ibv_alloc_mw(host_a()->pd, IBV_MW_TYPE_1) && errno == ENOMEM);
	CHECK(!ibv_dealloc_mw(last) && ibv_alloc_mw(host_a()->pd, IBV_MW_TYPE_1));
}

TEST(as_many_multicast_groups_as_reported_and_no_more)
{
	struct ibv_qp *qp = side_create(host_a(), OPTIONS(.type = IBV_QPT_UD))->qp;
	int most = host_limits(host_a()).orig_attr.max_mcast_grp;
	union ibv_gid group = parse_gid("239.1.0.0");

	for (int i = 0; i <= most; i++) {
		group.raw[14] = i >> 8;
		group.raw[15] = i;
		CHECK_EQ(ibv_attach_mcast(qp, &group, 0), i < most ? 0 : ENOMEM);
	}
}

/* Within one device, and from and to the same buffer many times, so that it is quick and fits. */
TEST(longest_message_starves_nobody)
{
	enum { PIECES = 32 };
	uint32_t longest = host_port(host_a()).max_msg_sz, piece = longest / PIECES;
	struct options options = OPTIONS(.size = piece, .sge = PIECES);
	struct pair p = pair_join(side_create(host_a(), options), side_create(host_a(), options));
	struct pump *bystander = PUMP(pair_connect(PUMP_OPTIONS()), SEND, .length = 100);
	struct ibv_sge from[PIECES], to[PIECES];
	struct ibv_recv_wr receive = { .sg_list = to, .num_sge = PIECES }, *bad_receive;
	struct ibv_send_wr send = { .sg_list = from, .num_sge = PIECES, .opcode = IBV_WR_SEND };
	struct ibv_send_wr *bad_send;
	unsigned long before;

	for (int i = 0; i < PIECES; i++) {
		from[i] = (struct ibv_sge){ (uintptr_t)p.a->buffer, piece, p.a->mr->lkey };
		to[i] = (struct ibv_sge){ (uintptr_t)p.b->buffer, piece, p.b->mr->lkey };
	}
	pattern_fill(p.a->buffer, piece, 1);
	before = bystander->completed;
	CHECK(!ibv_post_recv(p.b->qp, &receive, &bad_receive));
	CHECK(!ibv_post_send(p.a->qp, &send, &bad_send));
	CHECK_EQ(EXPECT_WC(p.b->recv_cq, SUCCESS, 0).byte_len, longest);
	CHECK(bystander->completed > before + 10);
	CHECK_PATTERN(p.b->buffer, piece, 1);
	pump_stop(bystander);
}

TEST_HARNESS_MAIN

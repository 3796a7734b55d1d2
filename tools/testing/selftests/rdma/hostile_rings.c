// SPDX-License-Identifier: GPL-2.0
/* A process that writes what it likes into its mapped rings. */
#include <netinet/in.h>
#include <rdma/rdma_user_rxe.h>
#include <sys/mman.h>

#include "support/cases.h"
#include "support/command.h"
#include "support/pump.h"

#define MAX_RINGS 32
#define SIZE (4 * PAGE)
#define IB_WR_REG_MR 0x20

struct ring {
	struct rxe_queue_buf *header;
	size_t size;
	void *saved;
};

static struct ring rings[MAX_RINGS];
static int ring_count;

/* Adds the mappings of RDMA devices that are not yet listed. */
static void find_rings(void)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	char line[512], *start, *end;

	CHECK(maps);
	while (fgets(line, sizeof(line), maps)) {
		bool known = false;

		if (!strstr(line, "uverbs") || sscanf(line, "%p-%p", &start, &end) != 2)
			continue;
		for (int i = 0; i < ring_count; i++)
			known |= rings[i].header == (void *)start;
		CHECK(ring_count < MAX_RINGS);
		if (!known)
			rings[ring_count++] = (struct ring){ (void *)start, end - start, NULL };
	}
	fclose(maps);
}

static void scribble(struct ring *ring)
{
	uint32_t value = PICK(0, 1, 2, 8, 32, 33, 1 << 31, -1, random_word() % 32, random_word());
	size_t words = PICK(ring->size, sizeof(*ring->header) + 2 * KIB) / sizeof(value);

	switch (random_word() % 16) {
	case 0:
		ring->header->producer_index = value;
		break;
	case 1:
		ring->header->consumer_index = value;
		break;
	case 2:
		ring->header->index_mask = ring->header->log2_elem_size = value;
		break;
	default:
		((uint32_t *)ring->header)[random_word() % words] = value;
	}
}

static int first_victim;
static atomic_bool stopping;

static void scribble_anywhere(int count)
{
	while (count--)
		scribble(&rings[first_victim + random_word() % (ring_count - first_victim)]);
}

static void *keep_scribbling(void *unused)
{
	for (; !stopping; usleep(100))
		scribble_anywhere(5);
	return unused;
}

static void post_every_kind(struct pair p)
{
	bool reliable = p.a->options.type == IBV_QPT_RC;

	for (int i = 0; i < 4; i++)
		RECEIVE(p.b, .length = SIZE);
	POST(p.a, SEND, .length = 1000);
	POST(p.a, SEND_WITH_IMM, .length = 10);
	if (!reliable)
		return;
	POST(p.a, RDMA_WRITE_WITH_IMM, .length = SIZE);
	POST(p.a, RDMA_READ, .length = SIZE);
	POST(p.a, ATOMIC_FETCH_AND_ADD, .length = 8);
	POST(p.a, ATOMIC_WRITE, .length = 8);
	POST(p.a, FLUSH, .length = 8, .value = IBV_FLUSH_GLOBAL);
	POST(p.a, BIND_MW, .mw = new_window(p.a, IBV_MW_TYPE_2), .length = 8, .rkey = 1);
}

/* Gives @side a region with a page on either side that nothing may touch. */
static void guard(struct side *side, struct side *peer)
{
	uint8_t *buffer = (uint8_t *)map_memory(SIZE + 2 * PAGE) + PAGE;

	side_use_region(side, ibv_reg_mr(side->host->pd, buffer, SIZE, side->options.mr_access),
			peer);
	memset(buffer, 1, SIZE);
}

/* The library trusts the rings, so from here on it is asked only for what does not read them. */
static void replay_with_damage(struct pair p)
{
	side_move(p.a, IBV_QPS_RESET);
	side_move(p.b, IBV_QPS_RESET);
	for (int i = first_victim; i < ring_count; i++)
		rings[i].header->producer_index = rings[i].header->consumer_index = 0;
	side_move(p.a, IBV_QPS_RESET);
	side_move(p.b, IBV_QPS_RESET);
	/* The scribbling goes on, so a QP may fail before it is through. */
	CHECK(!side_try_connect(p.a) || side_state(p.a) == IBV_QPS_ERR);
	CHECK(!side_try_connect(p.b) || side_state(p.b) == IBV_QPS_ERR);
	for (int i = first_victim; i < ring_count; i++)
		memcpy(rings[i].header, rings[i].saved, rings[i].size);
	scribble_anywhere(PICK(0, 10, 100, 1000));
	for (int i = 0; i < 3; i++)
		CHECK_EQ(ring_doorbell(i % 2 ? p.b->qp : p.a->qp), 0);
}

static void scribble_under_traffic(enum ibv_qp_type type)
{
	struct pump *bystander = PUMP(pair_connect(PUMP_OPTIONS()), SEND, .length = 100);
	long long failed = host_counter(host_a(), "qp_failed");
	pthread_t thread;
	struct pair p;

	find_rings();
	first_victim = ring_count;
	p = PAIR(.type = type, .depth = 8);
	guard(p.a, p.b);
	guard(p.b, p.a);
	find_rings();
	side_move(p.a, IBV_QPS_SQD);
	post_every_kind(p);
	for (struct ring *ring = &rings[first_victim]; ring < &rings[ring_count]; ring++)
		ring->saved = memcpy(map_memory(ring->size), ring->header, ring->size);

	CHECK(!pthread_create(&thread, NULL, keep_scribbling, NULL));
	for (int round = 0; round < 150; round++)
		replay_with_damage(p);
	stopping = true;
	CHECK(!pthread_join(thread, NULL));

	CHECK(!ibv_destroy_qp(p.a->qp) && !ibv_destroy_qp(p.b->qp));
	CHECK(host_counter(host_a(), "qp_failed") > failed);
	CHECK(all_zero(p.a->buffer - PAGE, PAGE) && all_zero(p.a->buffer + SIZE, PAGE));
	CHECK(all_zero(p.b->buffer - PAGE, PAGE) && all_zero(p.b->buffer + SIZE, PAGE));
	pump_goes_on(bystander, 10);
	pump_stop(bystander);
}

TEST(scribbling_harms_only_the_connection_itself)
{
	scribble_under_traffic(IBV_QPT_RC);
}

TEST(scribbling_harms_only_the_datagram_qp_itself)
{
	scribble_under_traffic(IBV_QPT_UD);
}

TEST(kernel_opcode_is_an_error_completion)
{
	struct pair p = PAIR();

	find_rings();
	side_move(p.a, IBV_QPS_SQD);
	POST(p.a, SEND, .id = 7);
	for (int i = 0; i < ring_count; i++)
		if (rings[i].header->producer_index)
			((struct rxe_send_wqe *)rings[i].header->data)->wr.opcode = IB_WR_REG_MR;
	side_move(p.a, IBV_QPS_RTS);
	EXPECT_WC(p.a->send_cq, LOC_QP_OP_ERR, 7);
}

TEST(rings_hold_no_kernel_pointer)
{
	struct pair reliable = PAIR(), datagram = PAIR(.type = IBV_QPT_UD);

	exchange(datagram.a, datagram.b, 100);
	exchange(reliable.a, reliable.b, 100);
	RUN(reliable.a, SUCCESS, RDMA_READ, .length = 100);
	RECEIVE(reliable.a, .length = 1);
	RUN(reliable.a, REM_ACCESS_ERR, RDMA_WRITE, .remote = -1, .length = 1);
	find_rings();
	CHECK_EQ(ring_count, 16);
	for (int i = 0; i < ring_count; i++) {
		uint64_t *words = (uint64_t *)rings[i].header;

		for (size_t word = 0; word < rings[i].size / sizeof(*words); word++)
			CHECK(words[word] >> 48 != 0xffff);
	}
}

TEST(ring_maps_once_and_no_further_than_its_end)
{
	int fd = host_a()->context->cmd_fd;

	CHECK(ibv_create_cq(host_a()->context, 1, NULL, NULL, 0));
	for (off_t page = 0; page < 4; page++)
		CHECK(mmap(NULL, 1, PROT_READ, MAP_SHARED, fd, page * getpagesize()) == MAP_FAILED);
	find_rings();
	CHECK(mremap(rings[0].header, rings[0].size, 2 * rings[0].size, MREMAP_MAYMOVE) ==
	      MAP_FAILED);
}

TEST_HARNESS_MAIN

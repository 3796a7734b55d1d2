// SPDX-License-Identifier: GPL-2.0
/*
 * Hands buffers from one host to another with WRITE and then ATOMIC_WRITE. The reader spins on the
 * flag and reaps no completion. It must never see a torn flag, a flag that goes back, or a buffer
 * older than the flag.
 */
#include <pthread.h>
#include <stdatomic.h>

#include "support/work.h"

#define SLOTS 8

struct handoff {
	struct pair pair;
	uint32_t rounds;
	size_t size;
	atomic_uint checked;
};

/* Each half of the flag proves the other. */
static uint64_t flag_of(uint32_t round)
{
	return (uint64_t)round << 32 | (uint32_t)(round * 0x9e3779b1);
}

static size_t slot_of(const struct handoff *handoff, uint32_t round)
{
	return PAGE + round % SLOTS * handoff->size;
}

static void check_buffer(const struct handoff *handoff, uint32_t round)
{
	const uint8_t *buffer = handoff->pair.b->buffer + slot_of(handoff, round);
	size_t last = handoff->size / 8 - 1;

	/* The end is placed last, so look there first. */
	if (((const uint64_t *)buffer)[last] != pattern_word(round, last) ||
	    pattern_match(buffer, handoff->size, round) != handoff->size)
		FAIL("buffer %u is older than its flag", round);
}

static void *reader(void *argument)
{
	struct handoff *handoff = argument;
	uint64_t *flag = word_at(handoff->pair.b, 0);
	uint32_t seen = 0;

	while (seen < handoff->rounds) {
		uint64_t value = __atomic_load_n(flag, __ATOMIC_ACQUIRE);
		uint32_t round = value >> 32;

		if (value != flag_of(round))
			FAIL("torn flag %#lx after round %u", value, seen);
		if (round < seen)
			FAIL("the flag went back from round %u to %u", seen, round);
		if (round == seen)
			continue;
		for (uint32_t newest = round; newest > seen; newest--)
			check_buffer(handoff, newest);
		seen = round;
		handoff->checked = seen;
	}
	return NULL;
}

static void retire(struct handoff *handoff, uint32_t round)
{
	struct ibv_wc wc = EXPECT_WC(handoff->pair.a->send_cq, SUCCESS, round);

	CHECK_EQ(wc.opcode, IBV_WC_ATOMIC_WRITE);
	WAIT_FOR(handoff->checked >= round);
}

static void writer(struct handoff *handoff)
{
	struct side *side = handoff->pair.a;

	for (uint32_t round = 1; round <= handoff->rounds + SLOTS; round++) {
		size_t slot = slot_of(handoff, round);

		if (round > SLOTS)
			retire(handoff, round - SLOTS);
		if (round > handoff->rounds)
			continue;
		pattern_fill(side->buffer + slot, handoff->size, round);
		POST(side, RDMA_WRITE, .id = round, .offset = slot, .remote = slot,
		     .length = handoff->size, .unsignaled = true);
		POST(side, ATOMIC_WRITE, .id = round, .value = flag_of(round));
	}
}

int main(int argc, char **argv)
{
	struct handoff handoff = {
		.rounds = argc > 3 ? atoi(argv[3]) : 2000,
		.size = argc > 4 ? strtoul(argv[4], NULL, 0) : 4 * KIB,
	};
	struct options options = OPTIONS(.size = PAGE + SLOTS * handoff.size, .depth = 2 * SLOTS);
	pthread_t thread;
	long long start;

	if (argc < 3 || argc > 5 || !handoff.rounds || !handoff.size || handoff.size % 8) {
		fprintf(stderr, "usage: handoff WRITER READER [ROUNDS [BYTES]]\n"
			"WRITER and READER are NETNS:DEVICE:ADDRESS. BYTES is a multiple of 8.\n");
		return 2;
	}
	handoff.pair = pair_join(side_create(host_open(argv[1]), options),
				 side_create(host_open(argv[2]), options));
	start = now_ms();
	CHECK_EQ(pthread_create(&thread, NULL, reader, &handoff), 0);
	writer(&handoff);
	CHECK_EQ(pthread_join(thread, NULL), 0);
	printf("%u hand-offs of %zu bytes in %lld ms: no torn flag, no stale buffer\n",
	       handoff.rounds, handoff.size, now_ms() - start);
	return 0;
}

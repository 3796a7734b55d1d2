// SPDX-License-Identifier: GPL-2.0
#include <sys/socket.h>

#include "plan.h"

#define GUARD_SEED UINT32_MAX
/* Each slot has room for a GRH, and then for a message at any alignment. */
#define HEADROOM (GRH_SIZE + 8)

void plan_finish(struct plan *plan)
{
	size_t largest = 8;

	for (int i = 0; i < plan->size_count; i++)
		if (plan->sizes[i] > largest)
			largest = plan->sizes[i];
	plan->slot_size = (HEADROOM + largest + GUARD_SIZE + 7) / 8 * 8;
	plan->options.depth = BANKS * plan->round;
	plan->options.size = plan->options.depth * plan->slot_size;
}

struct work plan_message(const struct plan *plan, uint64_t index)
{
	struct work work = {
		.opcode = plan->opcodes[index % plan->opcode_count],
		.id = index,
		.imm = index,
		.length = plan->sizes[index / plan->opcode_count % plan->size_count],
		.offset = index % plan->options.depth * plan->slot_size + GRH_SIZE,
	};

	switch (work.opcode) {
	case IBV_WR_ATOMIC_CMP_AND_SWP:
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
		work.length = 8;
		work.compare = pattern_word(index, 0);
		work.value = pattern_word(index, 1);
		break;
	case IBV_WR_ATOMIC_WRITE:
		work.length = 8;
		work.value = pattern_word(index, 0);
		break;
	case IBV_WR_FLUSH:
		work.value = IBV_FLUSH_GLOBAL;
		break;
	default:
		work.offset += index % 7;
	}
	work.remote = work.offset;
	return work;
}

uint64_t plan_round_end(const struct plan *plan, uint64_t round)
{
	uint64_t end = (round + 1) * plan->round;

	return end < plan->messages ? end : plan->messages;
}

void guard_set(uint8_t *buffer, const struct work *work)
{
	pattern_fill(buffer + work->offset + work->length, GUARD_SIZE, GUARD_SEED);
}

void check_message(const uint8_t *buffer, const struct work *work)
{
	const uint8_t *data = buffer + work->offset;
	size_t good = pattern_match(data, work->length, work->id);

	if (good != work->length)
		FAIL("error: message %lu (%s, %zu bytes) is wrong at byte %zu",
		     work->id, ibv_wr_opcode_str(work->opcode), work->length, good);
	if (pattern_match(data + work->length, GUARD_SIZE, GUARD_SEED) != GUARD_SIZE)
		FAIL("error: message %lu (%s, %zu bytes) ran past its end",
		     work->id, ibv_wr_opcode_str(work->opcode), work->length);
}

void stream_put(int stream, const void *data, size_t size)
{
	CHECK_EQ(send(stream, data, size, MSG_NOSIGNAL), size);
}

bool stream_get(int stream, void *data, size_t size)
{
	for (size_t have = 0; have < size;) {
		ssize_t got = recv(stream, (uint8_t *)data + have, size - have, 0);

		if (got <= 0)
			return false;
		have += got;
	}
	return true;
}

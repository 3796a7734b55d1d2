/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Verified traffic. Both ends derive every message from the same plan, so each can check what it
 * holds. Messages go in rounds that alternate between two banks of buffers: one round is on the
 * wire while the one before it is checked. A stream socket carries the rounds' bookkeeping.
 */
#ifndef SUPPORT_PLAN_H
#define SUPPORT_PLAN_H

#include "work.h"

#define MAX_CHOICES 32
#define MAX_ROUND 128
#define BANKS 2

struct plan {
	struct options options;
	enum ibv_wr_opcode opcodes[MAX_CHOICES];
	size_t sizes[MAX_CHOICES];
	int opcode_count;
	int size_count;
	uint32_t round;		/* messages in a round */
	uint64_t messages;	/* UINT64_MAX: until stopped */
	size_t slot_size;
	bool lossy;		/* datagrams may be lost, but those that arrive must be right */
};

/* From the responder: the next round may start. */
struct ready {
	uint32_t delivered;		/* of the round that was just checked */
	uint32_t windows[MAX_ROUND];	/* keys for SEND_WITH_INV to invalidate */
};

/* The bytes after a message, which nothing may touch. */
#define GUARD_SIZE 16

/* Sizes the buffers and queues once the choices have been made. */
void plan_finish(struct plan *plan);
/* The request for message @index. Its data is the pattern with that seed. */
struct work plan_message(const struct plan *plan, uint64_t index);
uint64_t plan_round_end(const struct plan *plan, uint64_t round);

void guard_set(uint8_t *buffer, const struct work *work);
void check_message(const uint8_t *buffer, const struct work *work);

void stream_put(int stream, const void *data, size_t size);
/* Returns false if the other end has closed the stream. */
bool stream_get(int stream, void *data, size_t size);

void plan_request(struct host *host, int stream, const struct plan *plan);
void plan_respond(struct host *host, int stream);

#endif

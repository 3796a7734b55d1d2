/* SPDX-License-Identifier: GPL-2.0 */
/* Posting work requests and collecting their completions. */
#ifndef SUPPORT_WORK_H
#define SUPPORT_WORK_H

#include "pattern.h"
#include "side.h"

/* Keys left at zero are those of the two sides' buffers. */
struct work {
	enum ibv_wr_opcode opcode;
	uint64_t id;
	size_t offset;		/* into this side's buffer */
	size_t remote;		/* into the peer's */
	size_t length;
	uint32_t lkey;
	uint32_t rkey;
	uint32_t imm;
	uint64_t value;		/* to add, swap in or write; or the FLUSH placement type */
	uint64_t compare;
	unsigned int flags;
	bool unsignaled;
	bool whole_region;	/* FLUSH */
	struct ibv_mw *mw;	/* BIND_MW, over offset and length, with key rkey */
	unsigned int access;
};

#define POST(side, op, ...) post(side, (struct work){ .opcode = IBV_WR_##op, __VA_ARGS__ })
#define RECEIVE(side, ...) receive(side, (struct work){ __VA_ARGS__ })
/* Posts one request and expects it to end with IBV_WC_<status>. */
#define RUN(side, status, op, ...)							\
	run_at(__FILE__, __LINE__, side, IBV_WC_##status,				\
	       (struct work){ .opcode = IBV_WR_##op, __VA_ARGS__ })
#define EXPECT_WC(cq, status, id) expect_wc_at(__FILE__, __LINE__, cq, IBV_WC_##status, id)

int try_post(struct side *side, struct work work);
void post(struct side *side, struct work work);
int try_receive(struct side *side, struct work work);
void receive(struct side *side, struct work work);

bool poll_within(struct ibv_cq *cq, struct ibv_wc *wc, int timeout_ms);
bool stays_empty(struct ibv_cq *cq);
struct ibv_wc expect_wc_at(const char *file, int line, struct ibv_cq *cq,
			   enum ibv_wc_status status, uint64_t id);
struct ibv_wc run_at(const char *file, int line, struct side *side, enum ibv_wc_status status,
		     struct work work);

/* Sends one message from @from to @to and checks its bytes. Returns the receive completion. */
struct ibv_wc exchange(struct side *from, struct side *to, size_t length);
/* Binds type 2 window @mw through the QP of @side and returns its new key. */
uint32_t bind_window(struct side *side, struct ibv_mw *mw, size_t offset, size_t length,
		     unsigned int access);
struct ibv_mw *new_window(const struct side *side, enum ibv_mw_type type);

static inline uint64_t *word_at(const struct side *side, size_t offset)
{
	return (uint64_t *)(side->buffer + offset);
}

#endif

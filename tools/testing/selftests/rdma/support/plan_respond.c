// SPDX-License-Identifier: GPL-2.0
/* The end of verified traffic that prepares the targets and checks what arrived. */
#include <arpa/inet.h>

#include "plan.h"

struct responder {
	struct plan plan;
	struct side *side;
	struct ibv_mw *windows[BANKS * MAX_ROUND];
	size_t header;		/* what a receive holds before the message */
};

static struct ibv_mw **window_of(struct responder *self, const struct work *work)
{
	return &self->windows[work->id % self->plan.options.depth];
}

static void prepare(struct responder *self, const struct work *work, uint32_t *window_key)
{
	struct ibv_mw **window = window_of(self, work);
	struct side *side = self->side;

	guard_set(side->buffer, work);
	switch (work->opcode) {
	case IBV_WR_SEND_WITH_INV:
		/* Binding it again also proves that the last message invalidated it. */
		if (!*window)
			*window = new_window(side, IBV_MW_TYPE_2);
		*window_key = bind_window(side, *window, work->offset, 1, IBV_ACCESS_REMOTE_READ);
		RECEIVE(side, .id = work->id, .offset = work->offset, .length = work->length);
		break;
	case IBV_WR_SEND:
	case IBV_WR_SEND_WITH_IMM:
		RECEIVE(side, .id = work->id, .offset = work->offset - self->header,
			.length = self->header + work->length + GUARD_SIZE);
		break;
	case IBV_WR_RDMA_WRITE_WITH_IMM:
		RECEIVE(side, .id = work->id);
		break;
	case IBV_WR_RDMA_READ:
	case IBV_WR_ATOMIC_CMP_AND_SWP:
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
	case IBV_WR_FLUSH:
		pattern_fill(side->buffer + work->offset, work->length, work->id);
		break;
	default:
		break;
	}
}

static void check_receive(struct responder *self, const struct work *work)
{
	struct ibv_wc wc = EXPECT_WC(self->side->recv_cq, SUCCESS, work->id);
	bool written = work->opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
	bool immediate = written || work->opcode == IBV_WR_SEND_WITH_IMM;

	CHECK_EQ(wc.opcode, written ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV);
	CHECK_EQ(wc.byte_len, self->header + work->length);
	CHECK_EQ(wc.qp_num, self->side->qp->qp_num);
	CHECK_EQ(!!(wc.wc_flags & IBV_WC_WITH_IMM), immediate);
	if (immediate)
		CHECK_EQ(ntohl(wc.imm_data), work->imm);
	if (work->opcode == IBV_WR_SEND_WITH_INV)
		CHECK_EQ(wc.invalidated_rkey, (*window_of(self, work))->rkey);
}

static void check(struct responder *self, const struct work *work)
{
	uint8_t *buffer = self->side->buffer;

	switch (work->opcode) {
	case IBV_WR_ATOMIC_CMP_AND_SWP:
		CHECK_EQ(*word_at(self->side, work->offset), work->value);
		return;
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
		CHECK_EQ(*word_at(self->side, work->offset), work->compare + work->value);
		return;
	case IBV_WR_SEND:
	case IBV_WR_SEND_WITH_IMM:
	case IBV_WR_SEND_WITH_INV:
	case IBV_WR_RDMA_WRITE_WITH_IMM:
		check_receive(self, work);
		break;
	case IBV_WR_RDMA_WRITE:
		/* Nothing tells either end when an unreliable WRITE has been placed. */
		if (self->plan.options.type == IBV_QPT_UC)
			WAIT_FOR(pattern_match(buffer + work->offset, work->length, work->id) ==
				 work->length);
		break;
	default:
		break;
	}
	check_message(buffer, work);
}

static void offer_slot(struct responder *self, uint64_t slot)
{
	RECEIVE(self->side, .id = slot, .offset = slot * self->plan.slot_size,
		.length = self->plan.slot_size);
}

/* After a loss, messages land in other slots than planned. Their immediate data names them. */
static uint32_t check_survivors(struct responder *self)
{
	uint32_t count = 0;
	struct ibv_wc wc;

	while (count < self->plan.round && poll_within(self->side->recv_cq, &wc, 10)) {
		struct work work = plan_message(&self->plan, ntohl(wc.imm_data));

		CHECK_EQ(wc.status, IBV_WC_SUCCESS);
		CHECK_EQ(wc.byte_len, self->header + work.length);
		CHECK_PATTERN(self->side->buffer + wc.wr_id * self->plan.slot_size + self->header,
			      work.length, work.id);
		offer_slot(self, wc.wr_id);
		count++;
	}
	return count;
}

static uint32_t check_round(struct responder *self, uint64_t round)
{
	uint64_t first = round * self->plan.round, i;

	if (self->plan.lossy)
		return check_survivors(self);
	for (i = first; i < plan_round_end(&self->plan, round); i++) {
		struct work work = plan_message(&self->plan, i);

		check(self, &work);
	}
	return i - first;
}

static void open_round(struct responder *self, int stream, uint64_t round, uint32_t delivered)
{
	const struct plan *plan = &self->plan;
	struct ready ready = { .delivered = delivered };
	uint64_t end = plan->lossy ? 0 : plan_round_end(plan, round);

	for (uint64_t i = round * plan->round; i < end; i++) {
		struct work work = plan_message(plan, i);

		prepare(self, &work, &ready.windows[i % plan->round]);
	}
	stream_put(stream, &ready, sizeof(ready));
}

void plan_respond(struct host *host, int stream)
{
	struct responder self = {};
	struct card own, peer;
	uint64_t round;

	if (!stream_get(stream, &self.plan, sizeof(self.plan)) ||
	    !stream_get(stream, &peer, sizeof(peer)))
		FAIL("error: the requester did not start");
	self.header = self.plan.options.type == IBV_QPT_UD ? GRH_SIZE : 0;
	self.side = side_create(host, self.plan.options);
	side_connect(self.side, peer);
	own = side_card(self.side);
	stream_put(stream, &own, sizeof(own));

	for (int slot = 0; self.plan.lossy && slot < self.plan.options.depth; slot++)
		offer_slot(&self, slot);
	for (round = 0; round < BANKS; round++)
		open_round(&self, stream, round, 0);
	while (stream_get(stream, &round, sizeof(round)))
		open_round(&self, stream, round + BANKS, check_round(&self, round));
}

// SPDX-License-Identifier: GPL-2.0
/* The end of verified traffic that posts the requests. */
#include <signal.h>
#include <stdatomic.h>

#include "plan.h"

/* A 16 MiB message in small packets takes a while under emulation. */
#define COMPLETION_PATIENCE_MS 120000

struct requester {
	const struct plan *plan;
	struct side *side;
	int stream;
	uint64_t completed;
	uint64_t delivered;
	uint64_t bytes;
	long long last_progress;
	long long longest_stall;
};

static atomic_bool stopping;

static void stop(int signal)
{
	stopping = signal != 0;
}

static void note_progress(struct requester *self)
{
	long long now = now_ms();

	if (now - self->last_progress > self->longest_stall)
		self->longest_stall = now - self->last_progress;
	self->last_progress = now;
}

static bool returns_data(const struct work *work)
{
	return work->opcode == IBV_WR_RDMA_READ || work->opcode == IBV_WR_ATOMIC_CMP_AND_SWP ||
	       work->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

static struct ready await_ready(struct requester *self)
{
	struct ready ready;

	if (!stream_get(self->stream, &ready, sizeof(ready)))
		FAIL("error: the responder failed");
	if (ready.delivered && !self->delivered)
		printf("flowing\n");
	if (ready.delivered && self->plan->lossy)
		note_progress(self);
	self->delivered += ready.delivered;
	return ready;
}

static void post_round(struct requester *self, uint64_t round)
{
	const struct plan *plan = self->plan;
	struct ready ready = await_ready(self);

	for (uint64_t i = round * plan->round; i < plan_round_end(plan, round); i++) {
		struct work work = plan_message(plan, i);

		if (returns_data(&work))
			guard_set(self->side->buffer, &work);
		else
			pattern_fill(self->side->buffer + work.offset, work.length, i);
		if (work.opcode == IBV_WR_SEND_WITH_INV)
			work.rkey = ready.windows[i % plan->round];
		post(self->side, work);
	}
}

static void reap_round(struct requester *self, uint64_t round)
{
	while (self->completed < plan_round_end(self->plan, round)) {
		struct work work = plan_message(self->plan, self->completed);
		struct ibv_wc wc;
		bool ended = poll_within(self->side->send_cq, &wc, COMPLETION_PATIENCE_MS);

		if (!ended || wc.status)
			FAIL("error: message %lu (%s, %zu bytes) after %lld ms: %s", work.id,
			     ibv_wr_opcode_str(work.opcode), work.length,
			     now_ms() - self->last_progress,
			     ended ? ibv_wc_status_str(wc.status) : "no completion");
		if (!self->plan->lossy)
			note_progress(self);
		CHECK_EQ(wc.wr_id, work.id);
		if (returns_data(&work))
			check_message(self->side->buffer, &work);
		self->bytes += work.length;
		self->completed++;
	}
	stream_put(self->stream, &round, sizeof(round));
}

void plan_request(struct host *host, int stream, const struct plan *plan)
{
	struct requester self = {
		.plan = plan, .side = side_create(host, plan->options), .stream = stream
	};
	struct card own = side_card(self.side), peer;
	uint64_t round = 0;

	signal(SIGINT, stop);
	signal(SIGTERM, stop);
	stream_put(stream, plan, sizeof(*plan));
	stream_put(stream, &own, sizeof(own));
	if (!stream_get(stream, &peer, sizeof(peer)))
		FAIL("error: the responder did not start");
	side_connect(self.side, peer);

	self.last_progress = now_ms();
	post_round(&self, 0);
	for (; !stopping && plan_round_end(plan, round) < plan->messages; round++) {
		post_round(&self, round + 1);
		reap_round(&self, round);
	}
	reap_round(&self, round);
	for (int bank = 0; bank < BANKS; bank++)
		await_ready(&self);
	if (plan->lossy)
		note_progress(&self);
	printf("messages=%lu delivered=%lu bytes=%lu longest_stall_ms=%lld\n",
	       self.completed, self.delivered, self.bytes, self.longest_stall);
	CHECK(plan->lossy ? self.delivered : self.delivered == self.completed);
}

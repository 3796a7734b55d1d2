// SPDX-License-Identifier: GPL-2.0
#include <arpa/inet.h>

#include "work.h"

static struct ibv_sge local_sge(const struct side *side, const struct work *work)
{
	return (struct ibv_sge){
		.addr = (uintptr_t)side->buffer + work->offset,
		.length = work->length,
		.lkey = work->lkey ?: side->mr->lkey,
	};
}

/* Returns whether the request takes local data. */
static bool build(struct ibv_qp_ex *qp, const struct side *side, const struct work *work)
{
	uint64_t remote = side->peer.addr + work->remote;
	uint32_t rkey = work->rkey ?: side->peer.rkey;
	struct ibv_mw_bind_info window = {
		.mr = side->mr,
		.addr = (uintptr_t)side->buffer + work->offset,
		.length = work->length,
		.mw_access_flags = work->access,
	};

	switch (work->opcode) {
	case IBV_WR_SEND:
		ibv_wr_send(qp);
		return true;
	case IBV_WR_SEND_WITH_IMM:
		ibv_wr_send_imm(qp, htonl(work->imm));
		return true;
	case IBV_WR_SEND_WITH_INV:
		ibv_wr_send_inv(qp, rkey);
		return true;
	case IBV_WR_RDMA_WRITE:
		ibv_wr_rdma_write(qp, rkey, remote);
		return true;
	case IBV_WR_RDMA_WRITE_WITH_IMM:
		ibv_wr_rdma_write_imm(qp, rkey, remote, htonl(work->imm));
		return true;
	case IBV_WR_RDMA_READ:
		ibv_wr_rdma_read(qp, rkey, remote);
		return true;
	case IBV_WR_ATOMIC_CMP_AND_SWP:
		ibv_wr_atomic_cmp_swp(qp, rkey, remote, work->compare, work->value);
		return true;
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
		ibv_wr_atomic_fetch_add(qp, rkey, remote, work->value);
		return true;
	case IBV_WR_ATOMIC_WRITE:
		ibv_wr_atomic_write(qp, rkey, remote, &work->value);
		return false;
	case IBV_WR_FLUSH:
		ibv_wr_flush(qp, rkey, remote, work->length, work->value,
			     work->whole_region ? IBV_FLUSH_MR : IBV_FLUSH_RANGE);
		return false;
	case IBV_WR_LOCAL_INV:
		ibv_wr_local_inv(qp, rkey);
		return false;
	case IBV_WR_BIND_MW:
		ibv_wr_bind_mw(qp, work->mw, rkey, &window);
		return false;
	default:
		FAIL("cannot post opcode %d", work->opcode);
	}
}

int try_post(struct side *side, struct work work)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(side->qp);
	struct ibv_sge sge = local_sge(side, &work);

	ibv_wr_start(qp);
	qp->wr_id = work.id;
	qp->wr_flags = work.flags | (work.unsignaled ? 0 : IBV_SEND_SIGNALED);
	if (build(qp, side, &work))
		ibv_wr_set_sge(qp, sge.lkey, sge.addr, sge.length);
	if (side->options.type == IBV_QPT_UD)
		ibv_wr_set_ud_addr(qp, side->ah, side->peer.qpn, work.rkey ?: QKEY);
	return ibv_wr_complete(qp);
}

void post(struct side *side, struct work work)
{
	CHECK_EQ(try_post(side, work), 0);
}

int try_receive(struct side *side, struct work work)
{
	struct ibv_sge sge = local_sge(side, &work);
	struct ibv_recv_wr wr = { .wr_id = work.id, .sg_list = &sge, .num_sge = !!sge.length };
	struct ibv_recv_wr *bad;

	if (side->options.srq)
		return ibv_post_srq_recv(side->options.srq, &wr, &bad);
	return ibv_post_recv(side->qp, &wr, &bad);
}

void receive(struct side *side, struct work work)
{
	CHECK_EQ(try_receive(side, work), 0);
}

bool poll_within(struct ibv_cq *cq, struct ibv_wc *wc, int timeout_ms)
{
	long long since;

	if (ibv_poll_cq(cq, 1, wc) == 1)
		return true;
	/* Sleep between polls: a guest has few CPUs, and the driver needs them. */
	for (since = now_ms(); now_ms() - since <= timeout_ms; usleep(200))
		if (ibv_poll_cq(cq, 1, wc) == 1)
			return true;
	return ibv_poll_cq(cq, 1, wc) == 1;
}

bool stays_empty(struct ibv_cq *cq)
{
	struct ibv_wc wc;

	return !poll_within(cq, &wc, QUIET_MS);
}

struct ibv_wc expect_wc_at(const char *file, int line, struct ibv_cq *cq,
			   enum ibv_wc_status status, uint64_t id)
{
	struct ibv_wc wc;

	if (!poll_within(cq, &wc, PATIENCE_MS))
		fail_at(file, line, "request %lu never ended, want '%s'",
			id, ibv_wc_status_str(status));
	if (wc.status != status || wc.wr_id != id)
		fail_at(file, line, "got request %lu with '%s', want %lu with '%s'",
			wc.wr_id, ibv_wc_status_str(wc.status), id, ibv_wc_status_str(status));
	return wc;
}

struct ibv_wc run_at(const char *file, int line, struct side *side, enum ibv_wc_status status,
		     struct work work)
{
	post(side, work);
	return expect_wc_at(file, line, side->send_cq, status, work.id);
}

struct ibv_wc exchange(struct side *from, struct side *to, size_t length)
{
	size_t header = to->options.type == IBV_QPT_UD ? GRH_SIZE : 0;
	static uint64_t seed;
	struct ibv_wc wc;

	pattern_fill(from->buffer, length, ++seed);
	RECEIVE(to, .id = seed, .length = header + length);
	RUN(from, SUCCESS, SEND, .id = seed, .length = length);
	wc = EXPECT_WC(to->recv_cq, SUCCESS, seed);
	CHECK_EQ(wc.byte_len, header + length);
	CHECK_PATTERN(to->buffer + header, length, seed);
	return wc;
}

struct ibv_mw *new_window(const struct side *side, enum ibv_mw_type type)
{
	struct ibv_mw *mw = ibv_alloc_mw(side->host->pd, type);

	CHECK(mw);
	return mw;
}

uint32_t bind_window(struct side *side, struct ibv_mw *mw, size_t offset, size_t length,
		     unsigned int access)
{
	uint32_t rkey = ibv_inc_rkey(mw->rkey);
	struct ibv_wc wc = RUN(side, SUCCESS, BIND_MW, .mw = mw, .rkey = rkey, .offset = offset,
			       .length = length, .access = access);

	CHECK_EQ(wc.opcode, IBV_WC_BIND_MW);
	mw->rkey = rkey;
	return rkey;
}

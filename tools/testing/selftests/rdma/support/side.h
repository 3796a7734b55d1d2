/* SPDX-License-Identifier: GPL-2.0 */
/* One side of a connection: a QP with its own CQs and a registered buffer. */
#ifndef SUPPORT_SIDE_H
#define SUPPORT_SIDE_H

#include "host.h"

#define QKEY 0x11223344
#define GRH_SIZE 40
#define RETRY_FOR_EVER 7

#define REMOTE_ACCESS (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)
#define FLUSH_ACCESS (IBV_ACCESS_FLUSH_GLOBAL | IBV_ACCESS_FLUSH_PERSISTENT)
#define FULL_ACCESS (IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS)

struct options {
	enum ibv_qp_type type;
	enum ibv_mtu mtu;
	size_t size;
	int depth;
	int send_cqe;		/* 0: as deep as the queue */
	int recv_cqe;
	int sge;
	int max_inline;
	int timeout;
	int retry;
	int rnr_retry;
	int rnr_timer;
	int rd_atomic;
	int dest_rd_atomic;	/* 0: as rd_atomic */
	int qp_access;
	int mr_access;
	uint32_t psn;
	bool channel;		/* give the receive CQ a completion channel */
	struct ibv_srq *srq;
};

/* OPTIONS(.field = value, ...) is the defaults with some fields changed. */
#pragma GCC diagnostic ignored "-Woverride-init"
#define OPTIONS(...) ((struct options){							\
	.type = IBV_QPT_RC, .mtu = IBV_MTU_1024, .size = 64 * KIB, .depth = 16, .sge = 4, \
	.max_inline = 64, .timeout = 14, .retry = 7, .rnr_retry = RETRY_FOR_EVER,	\
	.rnr_timer = 12, .rd_atomic = 16, .qp_access = REMOTE_ACCESS | FLUSH_ACCESS,	\
	.mr_access = FULL_ACCESS | IBV_ACCESS_MW_BIND | IBV_ACCESS_FLUSH_GLOBAL,	\
	/* Most connections soon cross the end of the PSN space. */			\
	.psn = 0xfffffa, __VA_ARGS__ })

/* What a peer must know of a side. */
struct card {
	union ibv_gid gid;
	uint64_t addr;
	uint32_t rkey;
	uint32_t qpn;
	uint32_t psn;
};

struct side {
	struct host *host;
	struct options options;
	struct ibv_comp_channel *channel;
	struct ibv_cq *send_cq;
	struct ibv_cq *recv_cq;
	struct ibv_qp *qp;
	struct ibv_ah *ah;
	struct ibv_mr *mr;
	uint8_t *buffer;
	struct card peer;
};

/* Zeroed, page-aligned and not yet touched. */
void *map_memory(size_t size);
struct ibv_mr *new_region(struct ibv_pd *pd, size_t size, int access);
struct ibv_srq *new_srq(const struct host *host, int depth);

/* The new side's QP is in RESET. */
struct side *side_create(struct host *host, struct options options);
/* Another QP, in RESET, on the CQs and buffer of @side. */
struct side *side_sibling(const struct side *side);
struct card side_card(const struct side *side);
/* Makes @mr the buffer of @side, and tells @peer. */
void side_use_region(struct side *side, struct ibv_mr *mr, struct side *peer);

/* The attributes and mask that take @side to INIT, RTR or RTS from the state before. */
int side_transition(const struct side *side, enum ibv_qp_state state, struct ibv_qp_attr *attr);
void side_move(struct side *side, enum ibv_qp_state state);
/* Takes the QP from RESET towards RTS, to the peer that it knows. Returns an errno. */
int side_try_connect(struct side *side);
void side_connect(struct side *side, struct card peer);
/* Takes the QP through RESET, drops its completions, and connects it again. */
void side_reconnect(struct side *side, struct card peer);
enum ibv_qp_state side_state(const struct side *side);

struct pair {
	struct side *a;
	struct side *b;
};

struct pair pair_join(struct side *a, struct side *b);
/* Sides on host_a() and host_b() that know each other, but are still in RESET. */
struct pair pair_introduce(struct options options);
/* A connection between host_a() and host_b(). */
#define PAIR(...) pair_connect(OPTIONS(__VA_ARGS__))
struct pair pair_connect(struct options options);

#endif

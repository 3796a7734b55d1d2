// SPDX-License-Identifier: GPL-2.0
/*
 * Usage: nfs_peer ADDRESS
 *
 * Serves the kernel's NFS client over RDMA (RFC 8166), by relaying its calls to the server on TCP
 * at ADDRESS. The client opens the pages of each READ and WRITE by a fast registration, with only
 * the right that the call needs. This tries each of the misuses below once, and prints a line when
 * it has been refused. A refusal ends the connection, so the client repeats its call on a new one.
 */
#include <arpa/inet.h>
#include <rdma/rdma_cma.h>

#include "support/check.h"

#define RDMA_PORT 20049
#define TCP_PORT 2049
#define LAST_FRAGMENT 0x80000000
#define ROOM (64 * KIB)

/* In the order in which they are tried. */
enum misuse {
	WRITE_TO_READ_CHUNK,
	READ_FROM_WRITE_CHUNK,
	READ_AFTER_LOCAL_INVALIDATION,
	READ_AFTER_REMOTE_INVALIDATION,
	NO_MISUSE,
};

static const char *const misuse_names[] = {
	"a WRITE without the right",
	"a READ without the right",
	"a READ after the consumer's invalidation",
	"a READ after the peer's invalidation",
};

struct chunk {
	uint32_t rkey;
	uint32_t length;	/* 0 if the call has no such chunk */
	uint64_t address;
};

struct call {
	uint32_t xid;
	struct chunk read;
	uint32_t read_position;	/* where the read chunk belongs in the message */
	struct chunk write;
	const uint8_t *message;
	size_t length;
};

static struct {
	uint32_t received[ROOM / 4];
	uint8_t call[2 * ROOM];
	uint32_t reply[ROOM / 4];
	uint8_t data[ROOM];
} memory;

static struct rdma_cm_id *id;
static struct ibv_mr *mr;
static int server;
static enum misuse next_misuse;

static struct ibv_sge sge_of(void *start, size_t length)
{
	return (struct ibv_sge){ (uintptr_t)start, length, mr->lkey };
}

static struct ibv_wc wait_on(struct ibv_cq *cq)
{
	struct ibv_wc wc;

	while (ibv_poll_cq(cq, 1, &wc) < 1)
		usleep(1000);
	return wc;
}

static void post_receive(void)
{
	struct ibv_sge sge = sge_of(memory.received, sizeof(memory.received));
	struct ibv_recv_wr wr = { .sg_list = &sge, .num_sge = 1 }, *refused;

	CHECK(!ibv_post_recv(id->qp, &wr, &refused));
}

static enum ibv_wc_status run_request(struct ibv_send_wr wr, void *start, size_t length)
{
	struct ibv_sge sge = sge_of(start, length);
	struct ibv_send_wr *refused;

	wr.sg_list = &sge;
	wr.num_sge = 1;
	CHECK(!ibv_post_send(id->qp, &wr, &refused));
	return wait_on(id->send_cq).status;
}

static enum ibv_wc_status access_chunk(enum ibv_wr_opcode opcode, struct chunk chunk)
{
	struct ibv_send_wr wr = { .opcode = opcode, .wr.rdma = { chunk.address, chunk.rkey } };

	CHECK(chunk.length <= ROOM);
	return run_request(wr, memory.data, chunk.length);
}

static void misuse_chunk(enum ibv_wr_opcode opcode, struct chunk chunk)
{
	memset(memory.data, '!', ROOM);
	CHECK_EQ(access_chunk(opcode, chunk), IBV_WC_REM_ACCESS_ERR);
	printf("refused %s\n", misuse_names[next_misuse++]);
}

static uint32_t take_word(const uint32_t **at)
{
	return ntohl(*(*at)++);
}

static struct chunk take_chunk(const uint32_t **at)
{
	struct chunk chunk;

	chunk.rkey = take_word(at);
	chunk.length = take_word(at);
	chunk.address = (uint64_t)take_word(at) << 32;
	chunk.address |= take_word(at);
	return chunk;
}

/* The test's calls are small, so each list has at most one chunk, of one segment. */
static struct call receive_call(void)
{
	struct ibv_wc wc = wait_on(id->recv_cq);
	const uint32_t *at = memory.received;
	struct call call = { .xid = take_word(&at) };

	CHECK_EQ(wc.status, IBV_WC_SUCCESS);
	at += 2;	/* the version and the credits */
	CHECK_EQ(take_word(&at), 0);	/* RDMA_MSG */
	if (take_word(&at)) {
		call.read_position = take_word(&at);
		call.read = take_chunk(&at);
		CHECK_EQ(take_word(&at), 0);
	}
	if (take_word(&at)) {
		CHECK_EQ(take_word(&at), 1);
		call.write = take_chunk(&at);
		CHECK_EQ(take_word(&at), 0);
	}
	/* Every reply fits inline, so a chunk for it is not needed. */
	if (take_word(&at)) {
		for (uint32_t segments = take_word(&at); segments; segments--)
			take_chunk(&at);
	}
	call.message = (const uint8_t *)at;
	call.length = wc.byte_len - 4 * (at - memory.received);
	return call;
}

/* Sends the call to the server, with the data of its read chunk in place. */
static void relay_call(const struct call *call)
{
	size_t before = call->read_position;
	uint8_t *end = mempcpy(memory.call, call->message, before);
	uint32_t mark;

	if (call->read.length) {
		CHECK_EQ(call->read.length % 4, 0);
		CHECK_EQ(access_chunk(IBV_WR_RDMA_READ, call->read), IBV_WC_SUCCESS);
		end = mempcpy(end, memory.data, call->read.length);
	}
	end = mempcpy(end, call->message + before, call->length - before);
	mark = htonl(LAST_FRAGMENT | (end - memory.call));
	CHECK_EQ(send(server, &mark, sizeof(mark), MSG_MORE), sizeof(mark));
	CHECK_EQ(send(server, memory.call, end - memory.call, 0), end - memory.call);
}

/* Sends the server's reply inline. With a @key, the SEND invalidates that. */
static void relay_reply(const struct call *call, const uint32_t *key)
{
	/* Version 1, one credit, RDMA_MSG and no chunks. */
	const uint32_t header[7] = { htonl(call->xid), htonl(1), htonl(1) };
	struct ibv_send_wr wr = { .opcode = IBV_WR_SEND };
	uint32_t length;

	CHECK_EQ(recv(server, &length, sizeof(length), MSG_WAITALL), sizeof(length));
	length = ntohl(length) ^ LAST_FRAGMENT;
	CHECK(length <= ROOM - sizeof(header));
	CHECK_EQ(recv(server, mempcpy(memory.reply, header, sizeof(header)), length, MSG_WAITALL),
		 length);
	if (key) {
		wr.opcode = IBV_WR_SEND_WITH_INV;
		wr.invalidate_rkey = *key;
	}
	post_receive();
	CHECK_EQ(run_request(wr, memory.reply, sizeof(header) + length), IBV_WC_SUCCESS);
}

/* Returns when a misuse has ended the connection. */
static void serve(void)
{
	struct chunk invalidated = {};

	for (;;) {
		struct call call = receive_call();
		bool invalidates = false;

		/* The client makes one call at a time, so it has ended the last one's registration. */
		if (invalidated.length)
			return misuse_chunk(IBV_WR_RDMA_READ, invalidated);
		if (call.read.length && next_misuse == WRITE_TO_READ_CHUNK) {
			CHECK_EQ(access_chunk(IBV_WR_RDMA_READ, call.read), IBV_WC_SUCCESS);
			return misuse_chunk(IBV_WR_RDMA_WRITE, call.read);
		}
		if (call.write.length && next_misuse == READ_FROM_WRITE_CHUNK) {
			/* The client takes the completion for a reply, and drops that as stale. */
			CHECK_EQ(access_chunk(IBV_WR_RDMA_WRITE_WITH_IMM, call.write),
				 IBV_WC_SUCCESS);
			return misuse_chunk(IBV_WR_RDMA_READ, call.write);
		}
		if (call.read.length && next_misuse >= READ_AFTER_LOCAL_INVALIDATION &&
		    next_misuse != NO_MISUSE) {
			invalidated = call.read;
			invalidates = next_misuse == READ_AFTER_REMOTE_INVALIDATION;
		}
		relay_call(&call);
		relay_reply(&call, invalidates ? &call.read.rkey : NULL);
	}
}

int main(int argc, char **argv)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_port = htons(TCP_PORT) };
	struct rdma_conn_param reads = { .initiator_depth = 1, .rnr_retry_count = 7 };
	struct rdma_cm_id *listener;

	CHECK_EQ(argc, 2);
	setlinebuf(stdout);
	CHECK_EQ(inet_pton(AF_INET, argv[1], &address.sin_addr), 1);
	server = socket(AF_INET, SOCK_STREAM, 0);
	CHECK(!connect(server, (struct sockaddr *)&address, sizeof(address)));
	address.sin_port = htons(RDMA_PORT);
	CHECK(!rdma_create_id(NULL, &listener, NULL, RDMA_PS_TCP));
	CHECK(!rdma_bind_addr(listener, (struct sockaddr *)&address));
	CHECK(!rdma_listen(listener, 1));
	puts("listening");
	for (;;) {
		struct ibv_qp_init_attr init = {
			.cap = { .max_send_wr = 1, .max_recv_wr = 1,
				 .max_send_sge = 1, .max_recv_sge = 1 },
			.qp_type = IBV_QPT_RC,
			.sq_sig_all = 1,
		};

		CHECK(!rdma_get_request(listener, &id));
		CHECK(!rdma_create_qp(id, NULL, &init));
		mr = ibv_reg_mr(id->pd, &memory, sizeof(memory), IBV_ACCESS_LOCAL_WRITE);
		CHECK(mr);
		post_receive();
		CHECK(!rdma_accept(id, &reads));
		serve();
		CHECK(!ibv_dereg_mr(mr));
		rdma_destroy_ep(id);
	}
}

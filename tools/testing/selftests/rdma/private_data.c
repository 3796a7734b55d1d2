// SPDX-License-Identifier: GPL-2.0
/* Connection private data of the largest size, through rdma_cm and the GSI QP. */
#include <rdma/rdma_cma.h>

#include "support/cases.h"

#define REQUEST_SIZE 56
#define REPLY_SIZE 196
#define REJECT_SIZE 148
/* The RDMA core sits out all of this if a neighbour answers before it has begun to wait. */
#define RESOLVE_MS 2000

struct call {
	struct rdma_cm_id *client;
	struct rdma_cm_id *server;
};

static struct rdma_cm_id *new_id(struct host *host)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_id *id;

	host_enter(host);
	CHECK(channel && !rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
	return id;
}

/* Its private data must be @size bytes of the pattern with that seed. */
static struct rdma_cm_id *expect_cm_event(struct rdma_cm_id *id, enum rdma_cm_event_type type,
					  size_t size)
{
	struct rdma_cm_event *event;

	CHECK(readable(id->channel->fd, PATIENCE_MS) && !rdma_get_cm_event(id->channel, &event));
	if (event->event != type)
		FAIL("got %s, want %s", rdma_event_str(event->event), rdma_event_str(type));
	CHECK(event->param.conn.private_data_len >= size);
	if (size)
		CHECK_PATTERN(event->param.conn.private_data, size, size);
	id = event->id;
	rdma_ack_cm_event(event);
	return id;
}

static struct rdma_conn_param *with_private_data(size_t size)
{
	static struct rdma_conn_param param;
	static uint8_t data[REPLY_SIZE];

	pattern_fill(data, size, size);
	param.private_data = data;
	param.private_data_len = size;
	return &param;
}

static void add_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr init = { .qp_type = IBV_QPT_RC, .cap = { 1, 1, 1, 1, 0 } };

	CHECK(!rdma_create_qp(id, NULL, &init));
}

static struct call call_b(const char *port)
{
	struct rdma_cm_id *listener = new_id(host_b());
	struct rdma_addrinfo *to, hints = { .ai_flags = RAI_NUMERICHOST | RAI_NOROUTE };
	struct call call = { .client = new_id(host_a()) };

	CHECK(!rdma_getaddrinfo(host_b()->address, port, &hints, &to));
	CHECK(!rdma_bind_addr(listener, to->ai_dst_addr) && !rdma_listen(listener, 1));
	CHECK(!rdma_resolve_addr(call.client, NULL, to->ai_dst_addr, RESOLVE_MS));
	expect_cm_event(call.client, RDMA_CM_EVENT_ADDR_RESOLVED, 0);
	CHECK(!rdma_resolve_route(call.client, PATIENCE_MS));
	expect_cm_event(call.client, RDMA_CM_EVENT_ROUTE_RESOLVED, 0);
	add_qp(call.client);
	CHECK(!rdma_connect(call.client, with_private_data(REQUEST_SIZE)));
	call.server = expect_cm_event(listener, RDMA_CM_EVENT_CONNECT_REQUEST, REQUEST_SIZE);
	return call;
}

TEST(in_a_request_and_its_reply)
{
	struct call call = call_b("7500");

	add_qp(call.server);
	CHECK(!rdma_accept(call.server, with_private_data(REPLY_SIZE)));
	expect_cm_event(call.client, RDMA_CM_EVENT_ESTABLISHED, REPLY_SIZE);
	expect_cm_event(call.server, RDMA_CM_EVENT_ESTABLISHED, 0);
	CHECK(!rdma_disconnect(call.client));
	expect_cm_event(call.server, RDMA_CM_EVENT_DISCONNECTED, 0);
}

TEST(in_a_rejection)
{
	struct call call = call_b("7501");

	CHECK(!rdma_reject(call.server, with_private_data(REJECT_SIZE)->private_data, REJECT_SIZE));
	expect_cm_event(call.client, RDMA_CM_EVENT_REJECTED, REJECT_SIZE);
}

TEST_HARNESS_MAIN

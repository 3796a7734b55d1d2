// SPDX-License-Identifier: GPL-2.0
/* A QP takes no packet from another namespace. Host a reaches the first tenant. */
#include "support/cases.h"

#define LENGTH 1000
#define MAX_GIDS 64

static bool find_own_gid(struct host *host)
{
	struct ibv_gid_entry entries[MAX_GIDS];
	ssize_t count = ibv_query_gid_table(host->context, entries, MAX_GIDS, 0);

	for (ssize_t i = 0; i < count; i++) {
		if (entries[i].ndev_ifindex == if_nametoindex("upper") &&
		    !memcmp(&entries[i].gid, &host->gid, sizeof(host->gid))) {
			host->gid_index = entries[i].gid_index;
			return true;
		}
	}
	return false;
}

static struct host *tenant(const char *variable)
{
	struct host *host = host_open(getenv(variable));

	WAIT_FOR(find_own_gid(host));
	return host;
}

static struct pair start_write(struct host *from, struct host *to, enum ibv_qp_type type)
{
	struct pair p = pair_join(side_create(from, OPTIONS(.type = type, .retry = 1)),
				  side_create(to, OPTIONS(.type = type)));

	pattern_fill(p.a->buffer, LENGTH, 1);
	RECEIVE(p.b);
	POST(p.a, RDMA_WRITE_WITH_IMM, .length = LENGTH);
	return p;
}

static void check_only_first_is_reached(struct host *from, enum ibv_qp_type type)
{
	struct pair p = start_write(from, tenant("RDMA_FIRST"), type);
	struct host *second = tenant("RDMA_SECOND");
	long long dropped = host_counter(second, "wrong_address_drop");

	EXPECT_WC(p.b->recv_cq, SUCCESS, 0);
	CHECK_PATTERN(p.b->buffer, LENGTH, 1);

	p = start_write(from, second, type);
	WAIT_FOR(host_counter(second, "wrong_address_drop") > dropped ||
		 !all_zero(p.b->buffer, LENGTH));
	CHECK(all_zero(p.b->buffer, LENGTH));
	if (type == IBV_QPT_RC)
		EXPECT_WC(p.a->send_cq, RETRY_EXC_ERR, 0);
	CHECK(stays_empty(p.b->recv_cq));
	CHECK_EQ(side_state(p.b), IBV_QPS_RTS);
}

/* A datagram QP belongs to the namespace in which it is made. */
static struct side *datagram_side(struct host *host)
{
	host_enter(host);
	return side_create(host, OPTIONS(.type = IBV_QPT_UD));
}

static void check_only_first_gets_datagrams(struct host *from)
{
	struct host *second = tenant("RDMA_SECOND");
	long long dropped = host_counter(second, "wrong_address_drop");
	struct pair p = pair_join(datagram_side(from), datagram_side(tenant("RDMA_FIRST")));

	exchange(p.a, p.b, LENGTH);

	p = pair_join(datagram_side(from), datagram_side(second));
	RECEIVE(p.b, .length = GRH_SIZE + LENGTH);
	RUN(p.a, SUCCESS, SEND, .length = LENGTH);
	WAIT_FOR(host_counter(second, "wrong_address_drop") > dropped);
	CHECK(stays_empty(p.b->recv_cq));
}

TEST(datagrams)
{
	check_only_first_gets_datagrams(tenant("RDMA_FIRST"));
	check_only_first_gets_datagrams(host_a());
}

TEST(within_the_device)
{
	check_only_first_is_reached(tenant("RDMA_FIRST"), IBV_QPT_RC);
	check_only_first_is_reached(tenant("RDMA_FIRST"), IBV_QPT_UC);
}

TEST(from_the_wire)
{
	check_only_first_is_reached(host_a(), IBV_QPT_RC);
	check_only_first_is_reached(host_a(), IBV_QPT_UC);
}

TEST_HARNESS_MAIN

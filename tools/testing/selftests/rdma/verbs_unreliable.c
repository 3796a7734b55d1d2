// SPDX-License-Identifier: GPL-2.0
/* Unreliable connections and datagrams. */
#include <arpa/inet.h>
#include <netinet/ip.h>

#include "support/cases.h"

#define UD .type = IBV_QPT_UD
#define UC .type = IBV_QPT_UC
#define MULTICAST_QPN 0xffffff

static bool is_ipv4(const struct host *host)
{
	return !strchr(host->address, ':');
}

/* The receiver has dealt with earlier packets, and the QP still works. */
static void check_nothing_arrived(struct pair p)
{
	CHECK(stays_empty(p.b->recv_cq));
	CHECK_EQ(side_state(p.b), IBV_QPS_RTS);
}

TEST(uc_drops_a_message_that_finds_no_receive)
{
	struct pair p = PAIR(UC);

	RUN(p.a, SUCCESS, SEND, .length = 3000);
	check_nothing_arrived(p);
	exchange(p.a, p.b, 3000);
}

TEST(uc_drops_a_write_with_a_wrong_rkey)
{
	struct pair p = PAIR(UC);

	pattern_fill(p.a->buffer, 3000, 1);
	RUN(p.a, SUCCESS, RDMA_WRITE, .length = 3000, .rkey = p.a->peer.rkey ^ 1);
	check_nothing_arrived(p);
	CHECK(all_zero(p.b->buffer, 3000));
	exchange(p.a, p.b, 3000);
}

TEST(ud_receive_starts_with_the_ip_header)
{
	struct pair p = PAIR(UD);
	struct ibv_wc wc = exchange(p.a, p.b, 100);
	struct iphdr *ipv4 = (struct iphdr *)(p.b->buffer + GRH_SIZE) - 1;
	struct ibv_grh *ipv6 = (struct ibv_grh *)p.b->buffer;

	CHECK(wc.wc_flags & IBV_WC_GRH);
	CHECK_EQ(wc.src_qp, p.a->qp->qp_num);
	if (is_ipv4(host_a())) {
		CHECK_EQ(ipv4->version, 4);
		CHECK(!memcmp(&ipv4->saddr, &host_a()->gid.raw[12], 4));
		CHECK(!memcmp(&ipv4->daddr, &host_b()->gid.raw[12], 4));
	} else {
		CHECK_EQ(ntohl(ipv6->version_tclass_flow) >> 28, 6);
		CHECK(!memcmp(&ipv6->sgid, &host_a()->gid, 16));
		CHECK(!memcmp(&ipv6->dgid, &host_b()->gid, 16));
	}
}

/* UCX reads it there, as mlx5 reports it, and drops every IPv4 datagram otherwise. */
TEST(ud_service_level_gives_the_ip_version)
{
	struct pair p = PAIR(UD);

	CHECK_EQ(exchange(p.a, p.b, 100).sl, is_ipv4(host_a()) ? 2 : 1);
}

TEST(ud_reply_through_an_ah_from_the_completion)
{
	struct pair p = PAIR(UD);
	struct ibv_wc wc = exchange(p.a, p.b, 100);

	p.b->ah = ibv_create_ah_from_wc(host_b()->pd, &wc, (struct ibv_grh *)p.b->buffer, PORT);
	CHECK(p.b->ah);
	exchange(p.b, p.a, 100);
}

TEST(ud_wrong_qkey_is_dropped_and_counted)
{
	struct pair p = PAIR(UD);
	uint32_t before = host_port(host_b()).qkey_viol_cntr;

	RECEIVE(p.b, .length = KIB);
	RUN(p.a, SUCCESS, SEND, .length = 8, .rkey = QKEY + 1);
	WAIT_FOR(host_port(host_b()).qkey_viol_cntr == before + 1);
	check_nothing_arrived(p);
}

TEST(ud_qkey_with_the_top_bit_means_the_own_qkey)
{
	struct pair p = PAIR(UD);

	RECEIVE(p.b, .length = KIB);
	RUN(p.a, SUCCESS, SEND, .length = 8, .rkey = 1U << 31);
	EXPECT_WC(p.b->recv_cq, SUCCESS, 0);
}

TEST(ud_drops_a_datagram_that_finds_no_receive)
{
	struct pair p = PAIR(UD);

	RUN(p.a, SUCCESS, SEND, .length = 8);
	check_nothing_arrived(p);
	exchange(p.a, p.b, 100);
}

TEST(ud_drops_a_datagram_longer_than_the_receive)
{
	struct pair p = PAIR(UD);

	pattern_fill(p.a->buffer, 100, 1);
	RECEIVE(p.b, .length = GRH_SIZE + 99);
	RUN(p.a, SUCCESS, SEND, .length = 100);
	check_nothing_arrived(p);
	CHECK(all_zero(p.b->buffer + GRH_SIZE + 99, 8));
	RUN(p.a, SUCCESS, SEND, .length = 99);
	EXPECT_WC(p.b->recv_cq, SUCCESS, 0);
}

TEST(send_error_stops_only_the_send_queue)
{
	for (enum ibv_qp_type type = IBV_QPT_UC; type <= IBV_QPT_UD; type++) {
		struct pair p = PAIR(.type = type);

		RUN(p.a, LOC_PROT_ERR, SEND, .length = 8, .lkey = p.a->mr->lkey ^ 1);
		CHECK_EQ(side_state(p.a), IBV_QPS_SQE);
		RUN(p.a, WR_FLUSH_ERR, SEND, .length = 8);
		exchange(p.b, p.a, 100);
		side_move(p.a, IBV_QPS_RTS);
		exchange(p.a, p.b, 100);
	}
}

/* Sends one datagram. Each side with a bit in @members must get it, and no other. */
static void multicast(struct side *sender, struct side **sides, unsigned int members)
{
	pattern_fill(sender->buffer, 500, members);
	RUN(sender, SUCCESS, SEND, .length = 500);
	for (int i = 0; sides[i]; i++) {
		if (!(members & 1 << i)) {
			CHECK(stays_empty(sides[i]->recv_cq));
			continue;
		}
		EXPECT_WC(sides[i]->recv_cq, SUCCESS, 0);
		CHECK_PATTERN(sides[i]->buffer + GRH_SIZE, 500, members);
		RECEIVE(sides[i], .length = KIB);
	}
}

TEST(ud_multicast_reaches_each_attached_qp_once)
{
	union ibv_gid group = parse_gid(is_ipv4(host_a()) ? "239.1.2.3" : "ff0e::1:2:3");
	struct side *sender = side_create(host_a(), OPTIONS(UD)), *sides[4] = {};
	struct card everyone = { .gid = group, .qpn = MULTICAST_QPN };

	side_connect(sender, everyone);
	for (int i = 0; i < 3; i++) {
		sides[i] = side_create(i < 2 ? host_b() : host_a(), OPTIONS(UD));
		side_connect(sides[i], everyone);
		RECEIVE(sides[i], .length = KIB);
		RECEIVE(sides[i], .length = KIB);
		CHECK_EQ(ibv_attach_mcast(sides[i]->qp, &group, 0), 0);
	}
	CHECK_EQ(ibv_attach_mcast(sides[0]->qp, &group, 0), 0);
	multicast(sender, sides, 0b111);
	CHECK_EQ(ibv_detach_mcast(sides[0]->qp, &group, 0), 0);
	multicast(sender, sides, 0b110);

	sender->peer.qpn = sides[1]->qp->qp_num;
	multicast(sender, sides, 0);
}

TEST_HARNESS_MAIN

// SPDX-License-Identifier: GPL-2.0
/* The P_Key check. No verb sends another key than the default, so a UDP socket plays the peer. */
#include <arpa/inet.h>
#include <netinet/ip6.h>
#include <netinet/udp.h>

#include "support/cases.h"

#define ROCE_PORT 4791
#define UD_SEND_ONLY 0x64

/* All that the ICRC covers, and the ICRC. The datagram starts at opcode. */
struct packet {
	uint8_t link_header[8];
	struct ip6_hdr ip;
	struct udphdr udp;
	uint8_t opcode, flags;
	uint16_t pkey;
	uint32_t destination_qp, psn, qkey, source_qp;
	uint32_t payload;
	uint32_t icrc;
};

static uint32_t crc32(const uint8_t *bytes, size_t length)
{
	uint32_t crc = ~0;

	while (length--) {
		crc ^= *bytes++;
		for (int bit = 0; bit < 8; bit++)
			crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
	}
	return ~crc;
}

static void send_with_pkey(struct side *receiver, uint16_t pkey)
{
	struct sockaddr_in6 from = { .sin6_family = AF_INET6, .sin6_port = htons(50000) };
	struct sockaddr_in6 to = { .sin6_family = AF_INET6, .sin6_port = htons(ROCE_PORT) };
	uint16_t length = sizeof(struct packet) - offsetof(struct packet, udp);
	struct packet packet;
	int fd;

	CHECK_EQ(inet_pton(AF_INET6, host_a()->address, &from.sin6_addr), 1);
	CHECK_EQ(inet_pton(AF_INET6, host_b()->address, &to.sin6_addr), 1);
	/* The ICRC takes every field that may change on the way as all ones. */
	memset(&packet, 0xff, sizeof(packet));
	packet.ip.ip6_vfc = 0x6f;
	packet.ip.ip6_plen = htons(length);
	packet.ip.ip6_nxt = IPPROTO_UDP;
	packet.ip.ip6_src = from.sin6_addr;
	packet.ip.ip6_dst = to.sin6_addr;
	packet.udp.source = from.sin6_port;
	packet.udp.dest = to.sin6_port;
	packet.udp.len = htons(length);
	packet.opcode = UD_SEND_ONLY;
	packet.flags = 0;
	packet.pkey = htons(pkey);
	packet.destination_qp = htonl(0xff000000 | receiver->qp->qp_num);
	packet.psn = 0;
	packet.qkey = htonl(QKEY);
	packet.source_qp = htonl(100);
	packet.payload = pkey;
	packet.icrc = htole32(crc32((uint8_t *)&packet, offsetof(struct packet, icrc)));
	packet.destination_qp = htonl(receiver->qp->qp_num);

	host_enter(host_a());
	fd = socket(AF_INET6, SOCK_DGRAM, 0);
	CHECK(!bind(fd, (struct sockaddr *)&from, sizeof(from)));
	CHECK(sendto(fd, &packet.opcode, length - sizeof(packet.udp), 0,
		     (struct sockaddr *)&to, sizeof(to)) > 0);
	close(fd);
}

static void expect_pkey(struct side *receiver, uint16_t pkey)
{
	EXPECT_WC(receiver->recv_cq, SUCCESS, 0);
	CHECK_EQ(*(uint32_t *)(receiver->buffer + GRH_SIZE), pkey);
}

TEST(full_and_limited_members_are_heard)
{
	struct side *receiver = PAIR(.type = IBV_QPT_UD).b;

	for (int pkey = 0x7fff; pkey <= 0xffff; pkey += 0x8000) {
		RECEIVE(receiver, .length = KIB);
		send_with_pkey(receiver, pkey);
		expect_pkey(receiver, pkey);
	}
}

TEST(another_partition_is_dropped_and_counted)
{
	struct side *receiver = PAIR(.type = IBV_QPT_UD).b;
	uint32_t before = host_port(host_b()).bad_pkey_cntr;

	RECEIVE(receiver, .length = KIB);
	send_with_pkey(receiver, 0x8001);
	WAIT_FOR(host_port(host_b()).bad_pkey_cntr == before + 1);
	send_with_pkey(receiver, 0xffff);
	expect_pkey(receiver, 0xffff);
}

TEST_HARNESS_MAIN

// SPDX-License-Identifier: GPL-2.0
/* Usage: rds ADDRESS ADDRESS. Sends checked RDS datagrams each way, over the RDMA transport. */
#include <arpa/inet.h>
#include <linux/rds.h>

#include "support/work.h"

#define LARGEST (64 * KIB)
#define MESSAGES 200

static int bound_socket(const char *text, struct sockaddr_in *address)
{
	int fd = socket(AF_RDS, SOCK_SEQPACKET, 0), transport = RDS_TRANS_IB;

	*address = (struct sockaddr_in){ .sin_family = AF_INET, .sin_port = htons(4000) };
	CHECK(fd >= 0);
	CHECK_EQ(inet_pton(AF_INET, text, &address->sin_addr), 1);
	CHECK(!setsockopt(fd, SOL_RDS, SO_RDS_TRANSPORT, &transport, sizeof(transport)));
	CHECK(!bind(fd, (struct sockaddr *)address, sizeof(*address)));
	return fd;
}

int main(int argc, char **argv)
{
	static uint8_t sent[LARGEST], received[LARGEST];
	struct sockaddr_in addresses[2];
	int sockets[2];

	CHECK_EQ(argc, 3);
	for (int i = 0; i < 2; i++)
		sockets[i] = bound_socket(argv[1 + i], &addresses[i]);
	for (int i = 0; i < MESSAGES; i++) {
		size_t length = 1 + (LARGEST - 1) * i / (MESSAGES - 1);
		int to = i % 2;

		pattern_fill(sent, length, i);
		CHECK_EQ(sendto(sockets[!to], sent, length, 0, (struct sockaddr *)&addresses[to],
				sizeof(addresses[to])), length);
		CHECK(readable(sockets[to], PATIENCE_MS));
		CHECK_EQ(recv(sockets[to], received, LARGEST, 0), length);
		CHECK_PATTERN(received, length, i);
	}
	return 0;
}

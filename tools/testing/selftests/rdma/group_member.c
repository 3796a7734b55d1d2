// SPDX-License-Identifier: GPL-2.0
/* Joins a multicast group without rdma_cm, which would announce it by itself, and leaves it. */
#include "support/work.h"

#define MULTICAST_QPN 0xffffff
#define LENGTH 500

/* A switch takes a moment to hear of a new member. */
static bool reaches(struct side *sender, struct side *member)
{
	struct ibv_wc wc;

	RUN(sender, SUCCESS, SEND, .length = LENGTH);
	if (!poll_within(member->recv_cq, &wc, QUIET_MS))
		return false;
	CHECK_EQ(wc.status, IBV_WC_SUCCESS);
	return true;
}

int main(int argc, char **argv)
{
	struct card group = { .qpn = MULTICAST_QPN };
	struct side *sender, *member;

	if (argc != 4)
		FAIL("usage: group_member GROUP SENDER MEMBER");
	group.gid = parse_gid(argv[1]);
	sender = side_create(host_open(argv[2]), OPTIONS(.type = IBV_QPT_UD));
	member = side_create(host_open(argv[3]), OPTIONS(.type = IBV_QPT_UD));
	side_connect(sender, group);
	side_connect(member, group);
	pattern_fill(sender->buffer, LENGTH, 1);
	RECEIVE(member, .length = KIB);

	CHECK_EQ(ibv_attach_mcast(member->qp, &group.gid, 0), 0);
	WAIT_FOR(reaches(sender, member));
	CHECK_PATTERN(member->buffer + GRH_SIZE, LENGTH, 1);
	CHECK_EQ(ibv_detach_mcast(member->qp, &group.gid, 0), 0);
	return 0;
}

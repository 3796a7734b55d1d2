// SPDX-License-Identifier: GPL-2.0

#include <net/genetlink.h>

const u8 RS_GENL_MCAST_CAP_SYS_ADMIN = GENL_MCAST_CAP_SYS_ADMIN;

bool rs_genl_has_listeners(const struct genl_family *family)
{
	return genl_has_listeners(family, &init_net, 0);
}

struct sk_buff *rs_genlmsg_new_atomic(int attribute_len)
{
	return genlmsg_new(nla_total_size(attribute_len), GFP_ATOMIC | __GFP_NOWARN);
}

void rs_genlmsg_end(struct sk_buff *message, void *header)
{
	genlmsg_end(message, header);
}

int rs_genlmsg_multicast_atomic(const struct genl_family *family, struct sk_buff *message)
{
	return genlmsg_multicast(family, message, 0, 0, GFP_ATOMIC);
}

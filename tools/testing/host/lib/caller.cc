// SPDX-License-Identifier: GPL-2.0
// Calls a verb that fails, from a member function that is inlined.
#include <infiniband/verbs.h>

namespace rpc {
struct Channel {
	ibv_context *context;

	__attribute__((always_inline)) bool open(int depth)
	{
		return ibv_create_cq(context, depth, nullptr, nullptr, 0); /* at the-call */
	}
};

__attribute__((noinline)) bool connect(Channel &channel)
{
	return !channel.open(1 << 30); /* at the-caller */
}
}

int main()
{
	rpc::Channel channel{ ibv_open_device(ibv_get_device_list(nullptr)[0]) };

	return !rpc::connect(channel);
}

// SPDX-License-Identifier: GPL-2.0
/* Prints a new QP's number and a new region's key, for host a and then for host b. */
#include "support/side.h"

static void print_numbers(struct host *host)
{
	struct card card = side_card(side_create(host, OPTIONS()));

	printf("%u %u\n", card.qpn, card.rkey);
}

int main(void)
{
	print_numbers(host_a());
	print_numbers(host_b());
	return 0;
}

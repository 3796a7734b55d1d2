// SPDX-License-Identifier: GPL-2.0

#include <linux/if_arp.h>
#include <linux/if_vlan.h>
#include <linux/igmp.h>
#include <linux/inetdevice.h>
#include <linux/netdevice.h>
#include <linux/netfilter.h>
#include <linux/nsproxy.h>
#include <linux/rtnetlink.h>
#include <linux/skbuff.h>
#include <net/addrconf.h>
#include <net/arp.h>
#include <net/ip6_checksum.h>
#include <net/ip6_route.h>
#include <net/ip_fib.h>
#include <net/ndisc.h>
#include <net/netevent.h>
#include <net/route.h>
#include <net/udp_tunnel.h>

#if !IS_ENABLED(CONFIG_IPV6)
#error "RoCEv2 needs a kernel with CONFIG_IPV6"
#endif

const unsigned int RS_MAX_SKB_FRAGS = MAX_SKB_FRAGS;
const unsigned int RS_LL_MAX_HEADER = LL_MAX_HEADER;
const u8 RS_NUD_VALID = NUD_VALID;
const gfp_t RS_GFP_PACKET = GFP_ATOMIC | __GFP_NOWARN | __GFP_NOMEMALLOC;
const gfp_t RS_GFP_PACKET_PAGES = GFP_ATOMIC | __GFP_NOWARN | __GFP_NOMEMALLOC | __GFP_COMP |
				  __GFP_ZERO;

/* Devices and namespaces */

void rs_dev_hold(struct net_device *dev)
{
	dev_hold(dev);
}

void rs_dev_put(struct net_device *dev)
{
	dev_put(dev);
}

struct net *rs_dev_net(const struct net_device *dev)
{
	return dev_net(dev);
}

bool rs_dev_registered(const struct net_device *dev)
{
	return READ_ONCE(dev->reg_state) == NETREG_REGISTERED;
}

bool rs_netif_running(const struct net_device *dev)
{
	return netif_running(dev);
}

bool rs_netif_carrier_ok(const struct net_device *dev)
{
	return netif_carrier_ok(dev);
}

bool rs_is_vlan_dev(const struct net_device *dev)
{
	return is_vlan_dev(dev);
}

u16 rs_vlan_dev_vlan_id(const struct net_device *dev)
{
	return vlan_dev_vlan_id(dev);
}

u8 rs_vlan_dev_egress_pcp(struct net_device *dev, u32 priority)
{
	return vlan_dev_get_egress_qos_mask(dev, priority) >> VLAN_PRIO_SHIFT;
}

struct net_device *rs_netdev_first_lower_rcu(struct net_device *dev)
{
	struct list_head *iter = &dev->adj_list.lower;

	return netdev_next_lower_dev_rcu(dev, &iter);
}

struct net *rs_current_net(void)
{
	return current->nsproxy ? current->nsproxy->net_ns : NULL;
}

struct net *rs_maybe_get_net(struct net *net)
{
	return maybe_get_net(net);
}

void rs_put_net(struct net *net)
{
	put_net(net);
}

struct net_device *rs_dev_get_by_cookie_rcu(u64 net_cookie, int ifindex)
{
	struct net *net;

	for_each_net_rcu(net)
		if (net->net_cookie == net_cookie)
			return dev_get_by_index_rcu(net, ifindex);
	return NULL;
}

bool rs_ipv6_mod_enabled(void)
{
	return ipv6_mod_enabled();
}

struct in_device *rs_in_dev_get_rtnl(const struct net_device *dev)
{
	return __in_dev_get_rtnl(dev);
}

void rs_ip_mc_dec_group(struct in_device *in_dev, __be32 group)
{
	ip_mc_dec_group(in_dev, group);
}

/* Routes and neighbours */

void rs_flowi4_init_udp(struct flowi4 *flow, int oif, u8 tos, __be32 daddr, __be32 saddr,
			__be16 dport)
{
	flowi4_init_output(flow, oif, 0, tos, RT_SCOPE_UNIVERSE, IPPROTO_UDP, 0, daddr, saddr,
			   dport, 0, GLOBAL_ROOT_UID);
}

void rs_flowi6_init_udp(struct flowi6 *flow, int oif, u8 tclass, const struct in6_addr *daddr,
			const struct in6_addr *saddr, __be16 dport)
{
	*flow = (struct flowi6) {
		.flowi6_oif = oif,
		.flowi6_proto = IPPROTO_UDP,
		.flowlabel = ip6_make_flowinfo(tclass, 0),
		.daddr = *daddr,
		.saddr = *saddr,
		.fl6_dport = dport,
	};
}

int rs_fib_lookup(struct net *net, struct flowi4 *flow)
{
	struct fib_result result;

	return fib_lookup(net, flow, &result, 0);
}

u32 rs_rt6_get_cookie(struct dst_entry *dst)
{
	return rt6_get_cookie(dst_rt6_info(dst));
}

const struct in6_addr *rs_rt6_nexthop(struct dst_entry *dst, const struct in6_addr *daddr)
{
	return rt6_nexthop(dst_rt6_info(dst), daddr);
}

struct dst_entry *rs_dst_check(struct dst_entry *dst, u32 cookie)
{
	return dst_check(dst, cookie);
}

struct net_device *rs_dst_dev_rcu(const struct dst_entry *dst)
{
	return dst_dev_rcu(dst);
}

u32 rs_dst_mtu(const struct dst_entry *dst)
{
	return dst_mtu(dst);
}

bool rs_dst_xfrm(const struct dst_entry *dst)
{
	return dst_xfrm(dst);
}

unsigned short rs_dst_family(const struct dst_entry *dst)
{
	return dst->ops->family;
}

void rs_neigh_release(struct neighbour *neigh)
{
	neigh_release(neigh);
}

void rs_neigh_ha_snapshot(char *address, const struct neighbour *neigh)
{
	neigh_ha_snapshot(address, neigh, neigh->dev);
}

/* Packets */

struct page *rs_alloc_pages(gfp_t gfp, unsigned int order)
{
	return alloc_pages(gfp, order);
}

void *rs_packet_page_address(const struct page *page)
{
	return page_address(page);
}

int rs_page_ref_count(const struct page *page)
{
	return page_ref_count(page);
}

void rs_get_packet_page(struct page *page)
{
	get_page(page);
}

void rs_put_packet_page(struct page *page)
{
	put_page(page);
}

struct sk_buff *rs_alloc_skb(unsigned int size, gfp_t gfp)
{
	return alloc_skb(size, gfp);
}

void rs_skb_get(struct sk_buff *skb)
{
	skb_get(skb);
}

void rs_dev_consume_skb_any(struct sk_buff *skb)
{
	dev_consume_skb_any(skb);
}

void rs_skb_reserve(struct sk_buff *skb, int len)
{
	skb_reserve(skb, len);
}

void rs_skb_add_rx_frag(struct sk_buff *skb, int i, struct page *page, int offset, int size)
{
	skb_add_rx_frag(skb, i, page, offset, size, size);
}

struct skb_shared_info *rs_skb_shinfo(const struct sk_buff *skb)
{
	return skb_shinfo(skb);
}

void *rs_skb_frag_address(const skb_frag_t *frag)
{
	return skb_frag_address(frag);
}

bool rs_skb_frags_readable(const struct sk_buff *skb)
{
	return skb_frags_readable(skb);
}

unsigned char *rs_skb_network_header(const struct sk_buff *skb)
{
	return skb_network_header(skb);
}

void rs_skb_set_headers(struct sk_buff *skb, __be16 protocol, int transport_offset, u32 hash,
			u32 priority)
{
	skb->priority = priority;
	skb->protocol = protocol;
	skb_reset_network_header(skb);
	skb_set_transport_header(skb, transport_offset);
	skb_set_hash(skb, hash, PKT_HASH_TYPE_L4);
#ifdef CONFIG_XPS
	/* XPS would pick the queue by the sending CPU, which varies within one flow. */
	skb->sender_cpu = hash % nr_cpu_ids + 1;
#endif
}

bool rs_skb_partial_csum_set(struct sk_buff *skb, u16 start, u16 offset)
{
	return skb_partial_csum_set(skb, start, offset);
}

void rs_skb_set_dst(struct sk_buff *skb, struct dst_entry *dst, bool confirm)
{
	skb_dst_set_noref(skb, dst);
	skb_set_dst_pending_confirm(skb, confirm);
}

struct net_device *rs_skb_dev(const struct sk_buff *skb)
{
	return skb->dev;
}

struct sk_buff *rs_skb_next(const struct sk_buff *skb)
{
	return skb->next;
}

void rs_skb_detach(struct sk_buff *skb)
{
	skb_orphan(skb);
	skb_scrub_packet(skb, false);
	skb->dev = NULL;
}

int rs_skb_unclone(struct sk_buff *skb, gfp_t gfp)
{
	return skb_unclone(skb, gfp);
}

bool rs_pskb_may_pull(struct sk_buff *skb, unsigned int len)
{
	return pskb_may_pull(skb, len);
}

int rs_inet_iif(const struct sk_buff *skb)
{
	return inet_iif(skb);
}

int rs_inet6_iif(const struct sk_buff *skb)
{
	return inet6_iif(skb);
}

/* UDP sockets */

int rs_udp_sock_create(struct net *net, struct udp_port_cfg *config, struct socket **sock)
{
	return udp_sock_create(net, config, sock);
}

void rs_udp_set_gro(struct sock *sk)
{
	udp_set_bit(GRO_ENABLED, sk);
	udp_set_bit(ACCEPT_L4, sk);
}

void rs_inet_dec_convert_csum(struct sock *sk)
{
	inet_dec_convert_csum(sk);
}

void rs_sock_set_flag(struct sock *sk, enum sock_flags flag)
{
	sock_set_flag(sk, flag);
}

bool rs_sk_has_sndbuf_room(const struct sock *sk)
{
	return sk_wmem_alloc_get(sk) < READ_ONCE(sk->sk_sndbuf);
}

unsigned int rs_sk_refcnt(const struct sock *sk)
{
	return refcount_read(&sk->sk_refcnt);
}

void rs_sock_put(struct sock *sk)
{
	sock_put(sk);
}

void *rs_sk_user_data(const struct sock *sk)
{
	return rcu_dereference_sk_user_data(sk);
}

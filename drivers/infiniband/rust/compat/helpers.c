// SPDX-License-Identifier: GPL-2.0
/*
 * Gives older kernels the interfaces of the newest. The LACKS_* are from ./probe.
 */

#include <crypto/hash.h>
#include <linux/workqueue.h>
#include <net/dst.h>
#include <net/udp_tunnel.h>
#include <rdma/ib_umem.h>
#include <rdma/ib_verbs.h>

#ifdef LACKS_DST_DEV_RCU
#define dst_dev_rcu(dst) READ_ONCE((dst)->dev)
#endif

#ifdef LACKS_WQ_PERCPU
/* That is the default. */
#define WQ_PERCPU 0
#endif
const unsigned int RS_WQ_PERCPU = WQ_PERCPU;

#ifdef LACKS_UMEM_GET_VA
#define ib_umem_get_va ib_umem_get
#endif

#ifdef LACKS_ODP_FLUSH
/* The core only passes these on to user space. */
enum ib_odp_later_cap_bits {
	IB_ODP_SUPPORT_FLUSH = 1 << 6,
	IB_ODP_SUPPORT_ATOMIC_WRITE = 1 << 7,
};
#endif

#ifdef LACKS_SPEED_EVENT
/* The core passes on an event that it does not know. */
enum ib_later_event_type {
	IB_EVENT_DEVICE_SPEED_CHANGE = IB_EVENT_WQ_FATAL + 1,
};
#endif

#ifdef LACKS_NO_UDATA_IO
static inline int ib_no_udata_io(struct ib_udata *udata)
{
	if (!udata)
		return 0;
	if (udata->inlen && !ib_is_udata_cleared(udata, 0, udata->inlen))
		return -EOPNOTSUPP;
	return udata->outlen && clear_user(udata->outbuf, udata->outlen) ? -EFAULT : 0;
}
#endif

struct ib_device *rs_ib_alloc_device(size_t size, struct net *net)
{
#ifdef LACKS_DEVICE_NAMESPACE
	return _ib_alloc_device(size);
#else
	return _ib_alloc_device(size, net);
#endif
}

#ifdef LACKS_TUNNEL_SOCK
#define tunnel_socket(sk) ((sk)->sk_socket)
#else
#define tunnel_socket(sk) (sk)
#endif

void rs_setup_udp_tunnel_sock(struct net *net, struct sock *sk, struct udp_tunnel_sock_cfg *config)
{
	setup_udp_tunnel_sock(net, tunnel_socket(sk), config);
}

void rs_udp_tunnel_sock_release(struct sock *sk)
{
	udp_tunnel_sock_release(tunnel_socket(sk));
}

#ifdef LACKS_FAST_CRC32
struct crypto_shash *rs_crc32_alloc(void)
{
	return crypto_alloc_shash("crc32", 0, 0);
}

void rs_crc32_free(struct crypto_shash *hash)
{
	crypto_free_shash(hash);
}

/* The state of every "crc32" is the bare register, and its update cannot fail. */
u32 rs_crc32_update(struct crypto_shash *hash, u32 crc, const void *bytes, unsigned int len)
{
	SHASH_DESC_ON_STACK(desc, hash);
	u32 *state = shash_desc_ctx(desc);

	desc->tfm = hash;
	*state = crc;
	crypto_shash_update(desc, bytes, len);
	return *state;
}
#endif

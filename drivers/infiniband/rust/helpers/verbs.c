// SPDX-License-Identifier: GPL-2.0

#include <rdma/ib_addr.h>
#include <rdma/ib_cache.h>
#include <rdma/ib_mad.h>
#include <rdma/ib_pma.h>
#include <rdma/ib_umem.h>
#include <rdma/ib_verbs.h>
#include <rdma/rdma_netlink.h>
#include <rdma/restrack.h>
#include <rdma/uverbs_ioctl.h>

const u32 RS_RDMA_CORE_PORT_IBA_ROCE = RDMA_CORE_PORT_IBA_ROCE;
const u32 RS_RDMA_CORE_PORT_IBA_ROCE_UDP_ENCAP = RDMA_CORE_PORT_IBA_ROCE_UDP_ENCAP;
const u32 RS_IB_QP_ATTR_STANDARD_BITS = IB_QP_ATTR_STANDARD_BITS;

struct net *rs_ib_netdev_net(const struct net_device *netdev)
{
	return dev_net(netdev);
}

bool rs_ib_device_try_get(struct ib_device *device)
{
	return ib_device_try_get(device);
}

struct device *rs_ib_device_dev(struct ib_device *device)
{
	return &device->dev;
}

struct ib_device *rs_rdma_device_to_ibdev(struct device *device)
{
	return rdma_device_to_ibdev(device);
}

typedef ssize_t rs_show(struct device *device, struct device_attribute *file, char *page);
typedef ssize_t rs_store(struct device *device, struct device_attribute *file, const char *text,
			 size_t len);

/* __ATTR(), for an attribute that is not static. */
void rs_device_attribute_init(struct device_attribute *file, const char *name, umode_t mode,
			      rs_show *show, rs_store *store)
{
	*file = (struct device_attribute){
		.attr = { .name = name, .mode = mode },
		.show = show,
		.store = store,
	};
	sysfs_attr_init(&file->attr);
}

/* __ATTRIBUTE_GROUPS(), for a group that is not static. */
void rs_attribute_group_init(struct attribute_group *group, struct attribute **files)
{
	*group = (struct attribute_group){ .attrs = files };
}

struct ib_ucontext *rs_ib_udata_context(struct ib_udata *udata)
{
	return rdma_udata_to_uverbs_attr_bundle(udata)->context;
}

struct ib_udata *rs_uverbs_driver_udata(struct uverbs_attr_bundle *command)
{
	return command ? &command->driver_udata : NULL;
}

int rs_ib_no_udata_io(struct ib_udata *udata)
{
	return ib_no_udata_io(udata);
}

struct net_device *rs_gid_attr_ndev_rcu(const struct ib_gid_attr *gid)
{
	return rcu_dereference(gid->ndev);
}

u16 rs_rdma_get_udp_sport(u32 flow_label, u32 local_qpn, u32 remote_qpn)
{
	return rdma_get_udp_sport(flow_label, local_qpn, remote_qpn);
}

struct ib_umem *rs_ib_umem_get_va(struct ib_device *device, unsigned long address, size_t size,
				  int access)
{
	return ib_umem_get_va(device, address, size, access);
}

bool rs_ib_access_writable(int access)
{
	return ib_access_writable(access);
}

struct scatterlist *rs_sg_next(struct scatterlist *sg)
{
	return sg_next(sg);
}

void *rs_sg_virt(struct scatterlist *sg)
{
	return sg_virt(sg);
}

struct nlattr *rs_nla_nest_start_driver(struct sk_buff *message)
{
	return nla_nest_start(message, RDMA_NLDEV_ATTR_DRIVER);
}

void rs_nla_nest_end(struct sk_buff *message, struct nlattr *start)
{
	nla_nest_end(message, start);
}

void rs_nla_nest_cancel(struct sk_buff *message, struct nlattr *start)
{
	nla_nest_cancel(message, start);
}

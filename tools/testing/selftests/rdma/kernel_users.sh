#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The kernel's own RDMA protocols each move checked data across a veth.
#
# Core: it shows the stock kernel's own consumers
# Timeout: 600

# shellcheck source=tools/testing/selftests/rdma/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=tools/testing/selftests/rdma/lib/nvme.sh
source "$RDMA_LIB/nvme.sh"

BYTES=$((2 << 20))
DISK=/dev/ram0
LIO=/sys/kernel/config/target

wire_bytes() {
	prints "bytes ([0-9]+)" nft list counter wire "$1" && echo "${BASH_REMATCH[1]}"
}

# on_the_wire COMMAND...: the data must cross as RoCE, in both directions.
on_the_wire() {
	local host

	nft reset counters >/dev/null
	"$@"
	for host in a b; do
		(($(wire_bytes "to_$host") > BYTES)) || fail "too little RoCE traffic reached $host"
	done
}

# check_storage REMOTE BACKING: writes through one and reads the other, both ways.
check_storage() {
	local block

	for block in 512 1M; do
		head -c "$BYTES" /dev/urandom >/tmp/data
		[[ $block == 1M ]] || truncate -s 16K /tmp/data
		dd if=/tmp/data of="$1" bs="$block" oflag=direct conv=notrunc,fsync status=none
		dd if="$2" bs=1M count=2 iflag=direct status=none of=/tmp/seen
		cmp -n "$(stat -c %s /tmp/data)" /tmp/data /tmp/seen
	done
	head -c "$BYTES" /dev/urandom >/tmp/data
	dd if=/tmp/data of="$2" bs=1M oflag=direct conv=notrunc status=none
	dd if="$1" bs=1M count=2 iflag=direct status=none | cmp /tmp/data
}

# put FILE VALUE
put() {
	echo "$2" >"$1"
}

make_folder() {
	mkdir "$1"
	defer rmdir "$1"
}

make_link() {
	ln -s "$1" "$2"
	defer rm "$2"
}

rnbd() {
	# Loading it would fix the parameter, so only look.
	[[ -z $SERIES ]] || modinfo rtrs-server >/dev/null || skip "Debian does not build RTRS"
	modprobe rtrs-server always_invalidate="$1"
	modprobe -a rnbd-server rnbd-client
	defer rmmod rnbd_client rnbd_server rtrs_client rtrs_server rtrs_core
	put /sys/class/rnbd-client/ctl/map_device \
		"sessname=test path=ip:${IP4[a]},ip:${IP4[b]} device_path=$DISK"
	defer put /sys/block/rnbd0/rnbd/unmap_device normal
	check_storage /dev/rnbd0 "$DISK"
}

replace_device() {
	delete_device "$1" "${DEV[$1]}" && add_device "$1"
}

nvme_over_fabrics() {
	nvme_export rdma
	# This ends the listener. The target itself would do so under a lock that its connections
	# may take, and lockdep cannot tell their mutexes from the listener's.
	defer replace_device b
	nvme_connect rdma
	check_storage "$NVME_DISK" "$DISK"
}

# nvme_with MODULE PARAMETER VALUE
nvme_with() {
	modprobe -r "$1"
	modprobe "$1" "$2=$3"
	defer rmmod "$1"
	[[ $(<"/sys/module/$1/parameters/$2") == "$3" ]] || fail "$1 did not take $2=$3"
	nvme_over_fabrics
}

# nfs_export NFSD-OPTION...: serves /tmp/export to both hosts.
nfs_export() {
	needs nfsd rpcrdma
	mount --mkdir -t tmpfs tmpfs /tmp/export
	defer umount /tmp/export
	mount -t nfsd nfsd /proc/fs/nfsd
	defer umount /proc/fs/nfsd
	exportfs -o rw,insecure,no_root_squash,fsid=0 "${IP4[a]}:/tmp/export" \
		"${IP4[b]}:/tmp/export"
	defer exportfs -uaf
	spawn init rpc.mountd --foreground --no-nfs-version 3
	rpc.nfsd --no-nfs-version 3 --grace-time 10 --lease-time 10 "$@" 2
	defer rpc.nfsd 0
}

nfs() {
	nfs_export --rdma=20049
	truncate -s "$BYTES" /tmp/export/file
	mount --mkdir -t nfs4 -o rdma,port=20049 "${IP4[b]}:/" /tmp/import
	defer umount /tmp/import
	check_storage /tmp/import/file /tmp/export/file
}

# write_through_peer: one WRITE call, and then a call that opens no memory.
write_through_peer() {
	head -c 4096 /dev/urandom >/tmp/data
	dd if=/tmp/data of=/tmp/import/file bs=4096 oflag=direct conv=notrunc status=none
	stat -f /tmp/import >/dev/null
	cmp /tmp/data /tmp/export/file
}

# read_through_peer: one READ call, whose 16 KiB the peer first fills by a WRITE with immediate data.
read_through_peer() {
	dd if=/tmp/import/short bs=16K count=1 iflag=direct status=none | cmp /tmp/export/short
}

# receives_fit_their_buffers COMMAND...: the NFS client reads as many bytes of its 4 KiB buffer
# as a completion reports, even that of a WRITE.
receives_fit_their_buffers() {
	local event=/tmp/tracing/events/rpcrdma/xprtrdma_wc_receive

	mount --mkdir -t tracefs tracefs /tmp/tracing
	defer umount /tmp/tracing
	put "$event/enable" 1
	defer put "$event/enable" 0
	"$@"
	grep "received=4096" /tmp/tracing/trace
	not grep "received=16384" /tmp/tracing/trace
}

# Of the kernel's consumers, the NFS client opens its pages with the fewest rights.
fast_registration_rights() {
	# In this version the server makes no calls on the client's connection.
	nfs_export --nfs-version 4.0
	: >/tmp/export/file
	echo "a short file" >/tmp/export/short
	spawn init nfs_peer "${IP4[b]}" >/tmp/peer
	wait_for grep -q listening /tmp/peer
	mount --mkdir -t nfs4 -o vers=4.0,rdma,port=20049,soft,timeo=300 "${IP4[b]}:/" /tmp/import
	defer umount -f /tmp/import

	write_through_peer
	grep "refused a WRITE without the right" /tmp/peer
	if grep -q tracefs /proc/filesystems; then
		receives_fit_their_buffers read_through_peer
	else
		read_through_peer
	fi
	grep "refused a READ without the right" /tmp/peer
	write_through_peer
	grep "refused a READ after the consumer's invalidation" /tmp/peer
	write_through_peer
	grep "refused a READ after the peer's invalidation" /tmp/peer
}

# The core takes this number for an index.
gsi_number() {
	prints "lqpn 1 type GSI" rdma resource show qp link "${DEV[a]}/1"
}

# add_lun PORTAL-GROUP: offers the disk through the kernel's SCSI target.
add_lun() {
	make_folder "$LIO/core/iblock_0"
	make_folder "$LIO/core/iblock_0/disk"
	put "$LIO/core/iblock_0/disk/control" "udev_path=$DISK"
	put "$LIO/core/iblock_0/disk/enable" 1
	make_folder "${1%/*}"
	make_folder "$1"
	make_folder "$1/lun/lun_0"
	make_link "$LIO/core/iblock_0/disk" "$1/lun/lun_0/disk"
}

check_scsi_disk() {
	wait_for prints "sd[a-z]+" ls /sys/block
	wait_for test -b "/dev/${BASH_REMATCH[0]}"
	check_storage "/dev/${BASH_REMATCH[0]}" "$DISK"
}

srp() {
	local gid group service

	needs target_core_iblock ib_srpt ib_srp sd_mod
	defer rmmod ib_srpt
	make_folder "$LIO/srpt"
	put "$LIO/srpt/discovery_auth/rdma_cm_port" 5555
	# The target knows a port by the end of its first GID, and a session by its address.
	gid=$(<"/sys/class/infiniband/${DEV[b]}/ports/1/gids/0")
	group=$LIO/srpt/${gid:20}/tpgt_1
	add_lun "$group"
	make_folder "$group/acls/${IP4[b]}"
	make_folder "$group/acls/${IP4[b]}/lun_0"
	make_link "$group/lun/lun_0" "$group/acls/${IP4[b]}/lun_0/disk"
	put "$group/enable" 1
	service=$(</sys/module/ib_srpt/parameters/srpt_service_guid)
	put "/sys/class/infiniband_srp/srp-${DEV[a]}-1/add_target" \
		"id_ext=${service#0x},ioc_guid=${service#0x},src=${IP4[a]},dest=${IP4[b]}:5555"
	defer rmmod ib_srp
	check_scsi_disk
}

iser() {
	local name=iqn.2003-01.org.linux-iscsi:test group node

	needs target_core_iblock ib_isert ib_iser sd_mod
	make_folder "$LIO/iscsi"
	group=$LIO/iscsi/$name/tpgt_1
	add_lun "$group"
	make_folder "$group/np/${IP4[b]}:3260"
	put "$group/np/${IP4[b]}:3260/iser" 1
	put "$group/attrib/authentication" 0
	put "$group/attrib/generate_node_acls" 1
	put "$group/attrib/demo_mode_write_protect" 0
	put "$group/enable" 1
	# The tree's own files there are closed to a guest that an ordinary user started.
	mount -t tmpfs tmpfs /etc/iscsi
	defer umount --lazy /etc/iscsi
	put /etc/iscsi/iscsid.conf "node.startup = manual"
	put /etc/iscsi/initiatorname.iscsi "InitiatorName=$name-initiator"
	mkdir -p /run/lock
	spawn init setsid iscsid --foreground
	wait_for prints ISCSIADM ss -Hxl
	node=(iscsiadm --mode node --targetname "$name" --portal "${IP4[b]}" --interface iser)
	"${node[@]}" --op new
	"${node[@]}" --login
	defer "${node[@]}" --logout
	check_scsi_disk
}

reliable_datagrams() {
	# It stays loaded: unloading it after use warns of leaks, with the C driver too.
	needs rds_rdma
	rds "${IP4[a]}" "${IP4[b]}"
}

first_namespace_hosts
modprobe brd rd_nr=1 rd_size=262144
mount_configfs
nft -f - <<RULES
table ip wire {
	counter to_a {}
	counter to_b {}
	chain count {
		type filter hook prerouting priority raw
		iifname ${NETDEV[a]} udp dport 4791 counter name to_a
		iifname ${NETDEV[b]} udp dport 4791 counter name to_b
	}
}
RULES
defer nft delete table wire

test_case "the management QP has number 1" gsi_number
test_case "RTRS and RNBD, always_invalidate on" on_the_wire rnbd Y
test_case "RTRS and RNBD, always_invalidate off" on_the_wire rnbd N
test_case "NVMe over Fabrics" on_the_wire nvme_over_fabrics
test_case "NVMe over Fabrics with a global rkey" on_the_wire nvme_with nvme_rdma register_always N
test_case "NVMe over Fabrics with shared receive queues" on_the_wire nvme_with nvmet_rdma use_srq Y
test_case "NFS over RDMA" on_the_wire nfs
test_case "a peer gets only the rights of a fast registration, until its end" fast_registration_rights
test_case SRP on_the_wire srp
test_case iSER on_the_wire iser
test_case RDS on_the_wire reliable_datagrams

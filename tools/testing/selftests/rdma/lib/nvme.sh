# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2034
#
# NVMe over Fabrics from host a to a RAM disk on host b.

NVMET=/sys/kernel/config/nvmet
NQN=nqn.2014-08.org.example:ferroce

mount_configfs() {
	modprobe configfs
	mountpoint -q /sys/kernel/config || mount -t configfs configfs /sys/kernel/config
}

# nvme_export rdma|tcp: needs first_namespace_hosts.
nvme_export() {
	local subsystem=$NVMET/subsystems/$NQN port=$NVMET/ports/1

	mount_configfs
	modprobe -a "nvmet-$1" "nvme-$1"
	modprobe brd rd_nr=1 rd_size=262144
	mkdir "$subsystem" "$subsystem/namespaces/1" "$port"
	defer rmdir "$port" "$subsystem/namespaces/1" "$subsystem"
	echo 1 >"$subsystem/attr_allow_any_host"
	echo /dev/ram0 >"$subsystem/namespaces/1/device_path"
	echo 1 >"$subsystem/namespaces/1/enable"
	echo "$1" >"$port/addr_trtype"
	echo ipv4 >"$port/addr_adrfam"
	echo "${IP4[b]}" >"$port/addr_traddr"
	echo 4420 >"$port/addr_trsvcid"
	ln -s "$subsystem" "$port/subsystems/"
	defer rm "$port/subsystems/$NQN"
}

find_nvme_disk() {
	NVME_DISK=$(compgen -G '/dev/nvme[0-9]n1')
}

# nvme_connect rdma|tcp: connects to what was exported, and sets NVME_DISK.
nvme_connect() {
	nvme connect --transport "$1" --traddr "${IP4[b]}" --trsvcid 4420 --nqn "$NQN"
	defer nvme disconnect --nqn "$NQN"
	wait_for find_nvme_disk
}

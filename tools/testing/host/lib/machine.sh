# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# A user's machine: a new Debian system with its own kernel, no backports, no compiler
# and no checkout. Compiling in an emulated guest would take hours, so commands run on
# its root filesystem in a chroot, and a guest then boots what they left there.

MACHINE=$CACHE/machine-$$
# The kernel that `uname -r` names in the chroot.
RELEASE=''

# as root|user COMMAND: runs a line of bash in that account's home folder.
as() {
	local name proxies=()

	for name in {http,https,no}_proxy; do
		[[ -z ${!name:-} ]] || proxies+=("$name=${!name}")
	done
	"${SUDO[@]}" env -i PATH=/usr/sbin:/usr/bin "${proxies[@]}" \
		unshare --mount --pid --fork --kill-child \
		"$HOST_LIB/chroot" "$MACHINE" "$RELEASE" "$@"
}

make_machine() {
	local packages=(
		ca-certificates xz-utils make sudo systemd-sysv udev e2fsprogs initramfs-tools kmod procps
		iproute2 iputils-ping rdma-core ibverbs-providers ibverbs-utils rdmacm-utils
	)

	"$VM/bootstrap" "$MACHINE" --variant=apt --include="${packages[*]}" \
		--dpkgopt=force-unsafe-io --aptopt='APT::Get::Assume-Yes "true"'
	as root 'useradd --create-home --shell /bin/bash user && chmod 755 ~user
		printf "%s\n" "root ALL = ALL" "user ALL = NOPASSWD: ALL" \
			"Defaults secure_path = /usr/sbin:/usr/bin" \
			"Defaults env_keep += \"*_proxy DEBIAN_FRONTEND\"" >/etc/sudoers
		sed -i "/-backports /s/^/#/" /etc/apt/sources.list
		apt-get update'
}

remove_machine() {
	"${SUDO[@]}" rm -rf --one-file-system "$MACHINE"{,.partial,.disk}
}

# release_of_metapackage SUITE: what linux-image-amd64 stands for there, or with '' by default.
release_of_metapackage() {
	as root "apt-cache ${1:+-t $1} depends linux-image-amd64" | sed -n 's/^ *Depends: linux-image-//p'
}

# install_kernel RELEASE [APT-ARGUMENT...]
install_kernel() {
	as root "apt-get install linux-image-$1 ${*:2}"
}

allow_backports() {
	as root 'sed -i "/-backports /s/^#//" /etc/apt/sources.list && apt-get update'
}

# Makes the machine, with Debian's own kernel.
start_machine() {
	"$VM/setup"
	defer remove_machine
	step "a new machine" make_machine
	RELEASE=$(release_of_metapackage '')
	step "it gets Linux $RELEASE" install_kernel "$RELEASE"
}

# boots_with ferroce|c [RELEASE]. With "-d c" the rig leaves modprobe alone.
boots_with() {
	"$VM/boot" -d c -i "$MACHINE" -r "${2:-$RELEASE}" \
		tools/testing/host/lib/check-installed "$1" "${2:-$RELEASE}"
}

# Copies the machine to a disk, which keeps what a guest writes for the next boot.
make_disk() {
	"${SUDO[@]}" cp -r "$HOST_LIB/check-reboot" "$CHECKOUT/tools/testing/selftests/rdma/lib" "$MACHINE/srv"
	truncate --size 6G "$MACHINE.disk"
	"${SUDO[@]}" bwrap --ro-bind "$MACHINE" / --ro-bind "$MACHINE" /mnt --dev /dev --tmpfs /run \
		--bind "$MACHINE.disk" /run/disk /usr/sbin/mke2fs -q -t ext4 -d /mnt /run/disk
}

# boot_disk before|after: with the machine's own initramfs and systemd, up to a clean reboot.
# The card's cable ends in QEMU.
boot_disk() {
	local options=(
		root=/dev/vda rw console=ttyS0 quiet panic=-1 cryptomgr.notests no_timer_check
		"systemd.run=\"/srv/check-reboot $1\"" systemd.run_{success,failure}_action=reboot
	)

	flock "$CACHE/state/guest.lock" "$VM/enter" --unshare-net --ro-bind "$MACHINE/boot" /boot \
		--bind "$MACHINE.disk" /run/disk timeout 600 qemu-system-x86_64 -m 1G -smp 2 \
		-display none -serial stdio -no-reboot -drive file=/run/disk,format=raw,if=virtio,cache=unsafe \
		-netdev hubport,id=cable,hubid=0 -device virtio-net-pci,netdev=cable,addr=3,romfile= \
		-kernel "/boot/vmlinuz-$RELEASE" -initrd "/boot/initrd.img-$RELEASE" -append "${options[*]}" |
		tee "$SCRATCH/console"
	grep -q 'check-reboot: passed' "$SCRATCH/console"
}

# kernel_is_untouched RELEASE: its modules are as they came, with no second driver.
kernel_is_untouched() {
	local package

	package=$(as root "dpkg --search /usr/lib/modules/$1/kernel/drivers/infiniband/sw/rxe")
	expect_eq "what differs from the package" "$(as root "dpkg --verify ${package%%:*}")" ''
	expect_eq "the number of drivers" \
		"$(find "$MACHINE/usr/lib/modules/$1" -name 'rdma_rxe.ko*' | wc -l)" 1
}

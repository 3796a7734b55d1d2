# SPDX-License-Identifier: GPL-2.0
"""Prints how the current folder's file system behaves, which is the same inside and outside."""

import errno
import fcntl
import mmap
import os
import tempfile
from collections.abc import Callable

PROBES: list[Callable[[], object]] = []
CREATE = os.O_CREAT | os.O_RDWR


def probe(function: Callable[[], object]) -> None:
    PROBES.append(function)


def unlinked() -> int:
    fd = os.open("gone", CREATE, 0o644)
    os.write(fd, b"kept")
    os.unlink("gone")
    return fd


@probe
def direct_io() -> object:
    fd = os.open("file", CREATE | os.O_DIRECT)
    return os.write(fd, mmap.mmap(-1, 4096))


@probe
def temporary_file_is_linked() -> object:
    fd = os.open(".", os.O_TMPFILE | os.O_RDWR, 0o640)
    os.write(fd, b"data")
    links_before = os.fstat(fd).st_nlink
    os.link(f"/proc/self/fd/{fd}", "file", dst_dir_fd=os.open(".", os.O_PATH))
    return links_before, os.fstat(fd).st_nlink, os.stat("file").st_size


@probe
def space_is_allocated() -> object:
    fd = os.open("file", CREATE)
    os.posix_fallocate(fd, 0, 1 << 20)
    return os.fstat(fd).st_size, os.fstat(fd).st_blocks >= 2048


@probe
def holes_are_found() -> object:
    fd = os.open("file", CREATE)
    os.pwrite(fd, b"x", 1 << 20)
    return os.lseek(fd, 0, os.SEEK_DATA), os.lseek(fd, 0, os.SEEK_END)


@probe
def extended_attributes() -> object:
    os.setxattr(".", "user.kept", b"value")
    os.setxattr(".", "user.removed", b"")
    os.removexattr(".", "user.removed")
    ours = [name for name in os.listxattr(".") if name.startswith("user.")]
    return ours, os.getxattr(".", "user.kept")


@probe
def modes_follow_the_umask() -> object:
    before = os.umask(0)
    os.mkdir("folder", 0o1777)
    os.open("file", CREATE, 0o666)
    os.umask(before)
    return oct(os.stat("folder").st_mode), oct(os.stat("file").st_mode)


@probe
def creator_writes_a_read_only_file() -> object:
    fd = os.open("file", CREATE, 0o400)
    os.ftruncate(fd, 2)
    return os.write(fd, b"x"), os.pread(fd, 9, 0)


@probe
def unlinked_file_works() -> object:
    fd = unlinked()
    os.open("gone", CREATE, 0o644)
    os.fchmod(fd, 0o600)
    again = os.open(f"/proc/self/fd/{fd}", os.O_RDONLY)
    return os.read(again, 9), os.fstat(fd).st_nlink, os.fstat(fd).st_mode, os.stat("gone").st_mode


@probe
def times_keep_their_fractions() -> object:
    os.symlink("nowhere", "link")
    os.utime("link", ns=(1_000_000_001, 2_123_456_789), follow_symlinks=False)
    return os.lstat("link").st_atime_ns, os.lstat("link").st_mtime_ns


@probe
def touch_renews_the_time() -> object:
    os.utime(".", (1, 1))
    os.utime(".")
    return os.stat(".").st_mtime > 1


@probe
def mapping_and_writes_agree() -> object:
    fd = unlinked()
    mapping = mmap.mmap(fd, 4)
    mapping[0:1] = b"M"
    os.pwrite(fd, b"W", 1)
    os.pwrite(fd, b"more", 4)
    return mapping[:], os.pread(fd, 9, 0)


@probe
def truncation_clears_a_mapping() -> object:
    fd = unlinked()
    mapping = mmap.mmap(fd, 4)
    mapping[:] = b"full"
    os.ftruncate(fd, 1)
    os.ftruncate(fd, 4)
    return mapping[:], os.pread(fd, 9, 0)


@probe
def locks_exclude() -> object:
    first = os.open("file", CREATE)
    second = os.open("file", CREATE)
    fcntl.flock(first, fcntl.LOCK_EX)
    os.close(first)
    fcntl.flock(second, fcntl.LOCK_SH | fcntl.LOCK_NB)
    fcntl.flock(os.open("file", CREATE), fcntl.LOCK_EX | fcntl.LOCK_NB)
    return "not excluded"


@probe
def files_are_removed_while_listed() -> object:
    for number in range(1500):
        os.mknod(f"file{number:05}")
    for entry in os.scandir("."):
        os.unlink(entry.name)
    return os.listdir(".")


def main() -> None:
    start = os.getcwd()
    for function in PROBES:
        with tempfile.TemporaryDirectory(dir=start) as folder:
            os.chdir(folder)
            try:
                result = function()
            except OSError as error:
                result = errno.errorcode[error.errno or 0]
            os.chdir(start)
        print(f"{function.__name__}: {result}")


main()

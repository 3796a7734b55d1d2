# SPDX-License-Identifier: GPL-2.0
"""What the benchmark measures. Networks and commands are functions of measure.sh."""

from dataclasses import dataclass, field
from pathlib import Path

OUTPUT = Path("build/bench")
CONTENDERS = {"ferroce": "Ferroce", "base": "Base", "c": "C driver", "siw": "siw", "tcp": "TCP"}
# The contenders that are an rdma_rxe module, and so take part in every case.
RXE_MODULES = ("ferroce", "base", "c")
RATES = {"MiB/s", "kmsg/s", "kIOPS", "%"}


@dataclass(frozen=True)
class Row:
    """One figure. A command emits a value for each row of its case, in order."""

    title: str
    unit: str

    @property
    def more_is_better(self) -> bool:
        return self.unit in RATES


@dataclass(frozen=True)
class Case:
    name: str
    group: str
    network: str
    command: str
    rows: tuple[Row, ...]
    # The commands of siw and TCP, where they take part.
    rivals: dict[str, str] = field(default_factory=dict)
    # The case of whose first figure this one's is also given as a share.
    baseline: str | None = None
    # How many rounds it gets for each one that is asked for.
    repeats: int = 1

    def command_of(self, contender: str) -> str | None:
        return self.command if contender in RXE_MODULES else self.rivals.get(contender)


def bandwidth(
    name: str,
    group: str,
    title: str,
    *,
    verb: str = "write",
    size: int = 65536,
    mtu: int = 1024,
    network: str = "veth",
    netem: str = "",
    options: str = "",
    rivals: str = "",
    baseline: str | None = None,
) -> Case:
    small = size < 1024
    prefix = f"link_mtu {1500 if mtu == 1024 else 4200}; " if network == "veth" else ""
    if network == "bridge":
        prefix = f"impair_both {netem}; "
        options += " -t 16"
    measure = "message_rate" if small else "bandwidth"
    command = f"{prefix}{measure} ib_{verb}_bw {size} -m {mtu} {options}"
    commands = {"siw": command, "tcp": f"{prefix}tcp_{measure} {size}"}
    row = Row(title, "kmsg/s" if small else "MiB/s")
    others = {rival: commands[rival] for rival in rivals.split()}
    return Case(name, group, network, command, (row,), others, baseline)


def large(verb: str, mtu: int) -> Case:
    name = f"{verb}-1m" if mtu == 1024 else f"{verb}-1m-{mtu}"
    title = f"1 MiB {verb.upper()}s, MTU {mtu}"
    return bandwidth(
        name,
        "sizes",
        title,
        verb=verb,
        size=1 << 20,
        mtu=mtu,
        options="-t 4",
        rivals=BOTH,
        baseline="limit",
    )


def latency(name: str, group: str, title: str, verb: str, network: str = "veth") -> Case:
    command = f"latency ib_{verb}_lat"
    rivals = {"siw": command}
    if verb == "send":
        rivals["tcp"] = "tcp_latency"
    # Over veth a sample lasts a fraction of a second, so the host's noise shows most.
    repeats = 3 if network == "veth" else 1
    return Case(name, group, network, command, (Row(title, "µs"),), rivals, repeats=repeats)


def lossy(name: str, title: str, netem: str, baseline: str | None, verb: str = "write") -> Case:
    return bandwidth(
        name,
        "loss",
        title,
        verb=verb,
        network="bridge",
        netem=netem,
        rivals="tcp" if verb == "write" else "",
        baseline=baseline,
    )


def stall(name: str, title: str, network: str, change: str) -> Case:
    row = Row(f"Longest stall: {title}", "ms")
    return Case(f"stall-{name}", "stalls", network, f"stall {change}", (row,))


BOTH = "siw tcp"

CASES = [
    bandwidth("write", "clean", "WRITE, MTU 1024", rivals=BOTH),
    bandwidth("write-4096", "clean", "WRITE, MTU 4096", mtu=4096, rivals=BOTH),
    bandwidth("read", "clean", "READ, MTU 1024", verb="read", rivals="siw"),
    bandwidth("send", "clean", "SEND, MTU 1024", verb="send", rivals="siw"),
    bandwidth("write-64", "clean", "64-byte WRITEs", size=64, rivals=BOTH),
    latency("latency", "clean", "8-byte SEND latency", "send"),
    Case(
        "loopback",
        "clean",
        "veth",
        "link_mtu 1500; SERVER=a bandwidth ib_write_bw 65536 -m 1024",
        (Row("WRITE within one device", "MiB/s"),),
    ),
    lossy("bridge", "WRITE over a bridge, no offloads", "", None),
    lossy("loss-1", "WRITE, 1% loss", "loss 1%", "bridge"),
    lossy("loss-5", "WRITE, 5% loss", "loss 5%", "bridge"),
    lossy("read-loss-1", "READ, 1% loss", "loss 1%", None, "read"),
    lossy("delay", "WRITE, 1 ms delay", "delay 1ms", None),
    lossy("reorder", "WRITE, 1 ms delay, 1% reordered", "delay 1ms reorder 1%", "delay"),
    bandwidth("write-8", "sizes", "8-byte WRITEs", size=8, rivals=BOTH),
    bandwidth("send-64", "sizes", "64-byte SENDs", verb="send", size=64, rivals=BOTH),
    bandwidth("read-64", "sizes", "64-byte READs", verb="read", size=64, rivals=BOTH),
    bandwidth("write-3000", "sizes", "3,000-byte WRITEs", size=3000, rivals=BOTH),
    bandwidth("write-4k", "sizes", "4 KiB WRITEs", size=4096, rivals=BOTH),
    bandwidth("write-6000", "sizes", "6,000-byte WRITEs", size=6000, rivals=BOTH),
    Case("limit", "sizes", "veth", "copy_and_checksum", (Row("Copies and CRCs alone", "MiB/s"),)),
    *(large(verb, mtu) for mtu in (1024, 4096) for verb in ("write", "read", "send")),
    latency("read-latency", "sizes", "8-byte READ latency", "read"),
    bandwidth("qps-16", "sharing", "WRITE on 16 QPs", options="-q 16 -t 8", baseline="write"),
    Case(
        "qps-1000",
        "sharing",
        "veth",
        "link_mtu 1500; many_qps 1000",
        (Row("WRITE on 1,000 QPs", "MiB/s"),),
        baseline="write",
    ),
    Case(
        "beside-bulk",
        "sharing",
        "veth",
        "link_mtu 1500; latency_beside_bulk",
        (Row("8-byte SEND beside bulk, median", "µs"), Row("The same, 99th percentile", "µs")),
    ),
    Case(
        "fairness",
        "sharing",
        "incast",
        "fairness",
        (Row("Three senders, slowest to fastest", "%"), Row("Three senders, port filled", "%")),
    ),
    Case(
        "nvme",
        "storage",
        "first_namespace",
        "storage rdma",
        (
            Row("NVMe-oF, 128 KiB writes", "MiB/s"),
            Row("NVMe-oF, 128 KiB reads", "MiB/s"),
            Row("NVMe-oF, 4 KiB random reads", "kIOPS"),
        ),
        {"siw": "storage rdma", "tcp": "storage tcp"},
    ),
    bandwidth("virtio", "guests", "WRITE over virtio-net", network="virtio", rivals=BOTH),
    bandwidth("virtio-read", "guests", "READ over virtio-net", verb="read", network="virtio"),
    latency("virtio-latency", "guests", "SEND latency over virtio-net", "send", "virtio"),
    stall("none", "no change", "switched", "true"),
    stall("peer", "peer announces a new MAC", "switched", "change_peer_mac_announced"),
    stall("silent-peer", "peer's MAC changes silently", "switched", "change_peer_mac_silently"),
    stall("mute-peer", "mute peer's MAC changes", "switched", "change_mute_peer_mac"),
    stall("flap", "link down for 0.3 s", "switched", "flap_peer_link"),
    stall("router", "router announces a new MAC", "routed", "change_router_mac_announced"),
    stall("silent-router", "router's MAC changes silently", "routed", "change_mute_router_mac"),
    stall("gateway", "new gateway", "routed", "change_gateway"),
    stall("bond", "bond fails over", "bonded", "fail_bond_over"),
    Case(
        "memory",
        "memory",
        "veth",
        "memory",
        (Row("Kernel memory per context", "KiB"), Row("Kernel memory per QP", "KiB")),
    ),
]

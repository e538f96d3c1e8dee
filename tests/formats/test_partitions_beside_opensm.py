"""Drawn partitions files, each given to emu's manager and to the real OpenSM. `EMU_EXAMPLES` is twice their number."""

import os
import random
import re
import signal

import pytest

import emu
from emu.fabric.groups import DEFAULT_BROADCAST
from emu.network.devices.tables import pkey_table
from emu.wire import mad, multicast
from emu.wire.attributes import unpack_pkeys
from emu.wire.multicast import MemberRecord
from tests import peers
from tests.scenario.test_joins import ask
from tests.serve.clients import served, until

FABRIC = emu.load_fabric("mesh:2x1,hosts=2")
GUIDS = [host.address(1).guid for host in FABRIC.hosts]
FILES = max(1, int(os.environ.get("EMU_EXAMPLES", "40")) // 2)
GIDS = ["ff12::1", "ff12::2", "ff15::1", "ff02::3", "ff12:401b::7", "ff12:601b::16", "ff12:401b::ffff:ffff"]
ODD_GIDS = ["ff32::1", "ff12:a01b::1", "fe80::1", "ff12:401b:8010::1", "ff12:401b:10::1", "ff12:401b:ffff::ffff:ffff"]
ODD_GIDS += ["ff12:::1", "ff02:401b::ffff:ffff", "ff12::1.2.3.4", "FF12::A"]
COMMENTS = ["", " tenants", " see: b; and c", " for all the hosts of the first rack, mtu=2, rate=6", " sl=1", " é"]


class Author:
    """It writes files as people do. `care` is how often a choice is one of the right ones."""

    def __init__(self, seed):
        self._draw = random.Random(seed)
        self._care = self._draw.choice([1, 0.995, 0.98, 0.95])

    def file(self):
        text = "".join(self._comment_line() + self._rule() for _ in range(self._draw.randint(1, 4)))
        damaged = [
            text.replace("\n", "\r\n"),
            text.replace(" ", "\xa0", 1),
            "\ufeff" + text,
            text[: self._draw.randrange(len(text))],
            text.replace(",", "," + " " * 4080, 1),
            text.replace(";", ";;", 1),
        ]
        at = self._draw.randrange(len(text))
        damaged += [text[:at] + text[at + 1 :], text[:at] + self._draw.choice(",;:=# \n\t\r0a") + text[at:]] * 3
        return (self._draw.choice(damaged) if self._draw.random() < 0.25 else text).encode()

    def _one(self, right, wrong=()):
        return self._draw.choice(wrong if wrong and self._draw.random() > self._care else right)

    def _joined(self, delimiter, words):
        return "".join(word + self._one(["", " "]) + delimiter + self._one(["", " ", "\t"]) for word in words[:-1]) + (
            "".join(words[-1:])
        )

    def _comment_line(self):
        return self._one(["", "", "\n", f"#{self._one(COMMENTS)}\n"])

    def _line_end(self):
        return self._one(["", "", "", f" #{self._one(COMMENTS)}"]) + "\n" + self._one(["", " ", "\t", "    "])

    def _group_flags(self):
        right = ["mtu=5", "mtu=2", "rate=7", "rate=22", "sl=1", "scope=5", "scope=2", "s=8", "Q_Key=0x77", "TClass=4"]
        right += ["FlowLabel=9", "Q=010", "m=4"]
        wrong = ["mtu=2048", "mtu=0", "mtu", "rate=23", "rate=1", "sl=16", "scope=0", "qkey=5", "=5", "TClass=300"]
        return [self._one(right, wrong) for _ in range(self._one([0, 0, 1, 2]))]

    def _heading(self):
        name = self._one(["Default", "a", "b", "A", "", "red one", "n" * 31, "n" * 32, "0x22", "é"], ["10gig"])
        key = self._one([None, "0x7fff", "0x10", "0x8010", "0x100", "1", "2", "017", "0"], ["0x10010", "", "x", "-1"])
        flags = self._group_flags() + self._one([[], ["ipoib"], ["ipoib"], ["i"]], [["ipiob"], ["ipoib=0"]])
        flags += self._one([[], [], ["indx0"], [""]], [["indx"], ["index0"]])
        flags += self._one([[], ["defmember=full"], ["def=limi"]], [["defmember"], ["defmember="], ["defmember=all"]])
        self._draw.shuffle(flags)
        return self._joined(",", [name if key is None else self._joined("=", [name, key]), *flags])

    def _member(self):
        guid = self._one(GUIDS)
        right = [f"{guid:#x}", f"{guid:#018x}", str(guid), "0x12345"]
        right += ["ALL", "ALL_CAS", "ALL_SW", "ALL_", "SELF", "NONE"]
        wrong = [f"{guid:016x}", f"{guid + 8:016x}", "all", "0", "0x", f"{guid:#x} {guid:#x}", "defmember", f"+{guid}"]
        membership = self._one([[], ["full"], ["limited"], ["both"], ["f"]], [["FULL"], [""], ["fulll"]])
        return self._joined("=", [self._one(right, wrong), *membership])

    def _rule(self):
        lines = []
        for _ in range(self._one([1, 1, 2, 3])):
            if self._draw.random() < 0.25:
                lines.append(self._joined(",", [f"mgid={self._one(GIDS, ODD_GIDS)}", *self._group_flags()]))
            else:
                members = [self._member() for _ in range(self._one([0, 1, 2, 3]))]
                lines.append(self._joined(",", members) + self._one(["", "", ","]))
        text = self._heading() + self._one([":", " : ", ":" + self._line_end()], [" ", "\n:"])
        text += "".join(line + self._line_end() for line in lines[:-1]) + lines[-1]
        text += self._one([";"] * 4 + [" ;"] * 4 + [self._line_end() + ";"], [""])
        return text + self._one([self._line_end()] * 5 + [" "])


def key_tables(net):
    """The first key of each port, and all of them. The two managers put the rest in different orders."""
    ports = (port for device in net._emulation.network.devices.values() for port in device.ports.values())
    return {
        port.end: (unpack_pkeys(table), None if port.device.is_switch and port.number else table[:2])
        for port in ports
        for table in [pkey_table(port)]
    }


async def groups_seen(net):
    """The groups that the hosts can join, as the subnet administrator tells of them."""
    found = {}
    for host in FABRIC.hosts:
        partitions = {key & 0x7FFF for key in unpack_pkeys(pkey_table(net._emulation.network.port(host.name)))}
        for lid in range(0xC000, 0xC018):
            query = MemberRecord(0, lid=lid).pack()
            status, data = await ask(net, host.name, mad.GET, mad.MULTICAST_MEMBER_RECORD, multicast.BY_LID, query)
            group = MemberRecord.unpack(data)
            if not status and group.partition_key & 0x7FFF in partitions:
                found[group.gid] = (
                    group.lid, group.partition_key, group.queue_key, group.service_level, group.capacity,
                    group.traffic_class, group.flow_label,
                )  # fmt: skip
    return found


async def under_opensm(emulator, path):
    """Whether it fell back on its defaults, the keys and the groups. None if it crashed, as some files make it."""
    command = ("opensm", "-f", "osm.log", "-d2", "-P", path)
    async with served(emulator, FABRIC) as (net, server), server.start(*command) as opensm:
        log = server.folder / "osm.log"
        await until(lambda: opensm.poll() is not None or (log.exists() and b"SUBNET UP" in log.read_bytes()))
        if opensm.returncode == -signal.SIGSEGV:
            return None
        return b"retrying with default config" in log.read_bytes(), key_tables(net), await groups_seen(net)


@pytest.mark.parametrize("seed", range(FILES))
async def test_a_drawn_file_gives_the_same_keys_and_groups_or_a_true_error(emulator, tmp_path, seed):
    peers.require("opensm", "ibsim-run")
    path = tmp_path / "p.conf"
    path.write_bytes(Author(seed).file())
    theirs = await under_opensm(emulator, path)
    try:
        async with emulator.run(FABRIC, partitions=path) as net:
            await net.settle()
            ours = False, key_tables(net), await groups_seen(net)
    except emu.UnsoundError as error:
        message = str(error)
    else:
        assert ours == theirs, path.read_bytes()
        return
    assert re.match(rf"{re.escape(str(path))}:\d+: .+ OpenSM (would|cannot|may) ", message)
    if theirs is not None and "OpenSM may misread" not in message:
        has_fallen_back, keys, groups = theirs
        assert has_fallen_back == ("let all 12 host pairs talk" in message), path.read_bytes()
        if has_fallen_back:
            assert all(0xFFFF in held for held, _ in keys.values()) and DEFAULT_BROADCAST.gid in groups

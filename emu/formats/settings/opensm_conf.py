"""OpenSM's opensm.conf, which has `key value` on each line, and the flags that stand for its keys, as of 3.3.23.

Every known key is in SUBNET_KEYS, INPUT_KEYS or MACHINE_KEYS. An unknown key may do anything in a newer OpenSM, so emu
never passes it on to OpenSM.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from emu.base.errors import InputError
from emu.base.files import PathLike
from emu.base.limits import MAX_GUID_FILE_BYTES
from emu.formats.text import c_integer, excerpt, numbered_lines, read_text, source_name

ENGINES = ("minhop", "updn", "dnup", "file", "ftree", "lash", "dor", "torus-2QoS", "nue", "dfsssp", "sssp")

_OFF = "FALSE"
_ON = "TRUE"
_QOS_DEFAULTS = {"max_vls": "0", "high_limit": "-1", "vlarb_high": "", "vlarb_low": "", "sl2vl": ""}
_QOS_PORT_KINDS = ("", "ca_", "sw0_", "swe_", "rtr_")
_CN_ENGINES = ("ftree", "dfsssp", "sssp")  # the engines that read the lists of compute nodes and I/O nodes

# fmt: off
KEYS_BY_SL = tuple(
    f"cc_ca_cong_setting_{name}" for name in ("ccti_timer", "ccti_increase", "ccti_min", "trigger_threshold")
)
"""Each of these keys may have one line for every SL."""

SUBNET_KEYS = {
    "m_key": "0", "m_key_lease_period": "0", "m_key_protection_level": "0", "m_key_lookup": _ON, "sm_key": "1",
    "sa_key": "1", "subnet_prefix": "0xfe80000000000000", "lmc": "0", "lmc_esp0": _OFF, "sm_sl": "0",
    "packet_life_time": "0x12", "vl_stall_count": "7", "leaf_vl_stall_count": "7", "head_of_queue_lifetime": "0x12",
    "leaf_head_of_queue_lifetime": "0x10", "max_op_vls": "5", "force_link_speed": "15", "force_link_speed_ext": "31",
    "force_link_width": "255", "fdr10": "1", "subnet_timeout": "18", "local_phy_errors_threshold": "8",
    "overrun_errors_threshold": "8", "use_mfttop": _ON, "no_partition_enforcement": _OFF, "part_enforce": "both",
    "allow_both_pkeys": _OFF, "keep_pkey_indexes": _ON, "sm_assigned_guid": "0", "sweep_interval": "10",
    "reassign_lids": _OFF, "force_heavy_sweep": _OFF, "sweep_on_trap": _ON, "port_profile_switch_nodes": _OFF,
    "routing_engine": "", "avoid_throttled_links": _OFF, "connect_roots": _OFF, "use_ucast_cache": _OFF,
    "quasi_ftree_indexing": _OFF, "max_reverse_hops": "0", "do_mesh_analysis": _OFF, "lash_start_vl": "0",
    "nue_max_num_vls": "1", "nue_include_switches": _OFF, "port_shifting": _OFF, "scatter_ports": "0",
    "guid_routing_order_no_scatter": _OFF, "sm_priority": "0", "ignore_other_sm": _OFF,
    "sminfo_polling_timeout": "10000", "polling_retry_number": "4", "honor_guid2lid_file": _OFF, "max_wire_smps": "4",
    "max_wire_smps2": "4", "max_smps_timeout": "600000", "transaction_timeout": "200", "transaction_retries": "3",
    "long_transaction_timeout": "500", "max_msg_fifo_timeout": "10000", "single_thread": _OFF, "sm_inactive": _OFF,
    "babbling_port_policy": _OFF, "drop_event_subscriptions": _OFF, "ipoib_mcgroup_creation_validation": _ON,
    "mcgroup_join_validation": _ON, "use_original_extended_sa_rates_only": _OFF, "use_optimized_slvl": _OFF,
    "enable_quirks": _OFF, "no_clients_rereg": _OFF, "disable_multicast": _OFF, "exit_on_fatal": _ON, "qos": _OFF,
    "suppress_sl2vl_mad_status_errors": _OFF, "consolidate_ipv6_snm_req": _OFF,
    **{f"qos_{kind}{name}": usual for kind in _QOS_PORT_KINDS for name, usual in _QOS_DEFAULTS.items()},
    "congestion_control": _OFF, "cc_key": "0", "cc_max_outstanding_mads": "500", "cc_cct": "",
    **{f"cc_sw_cong_setting_{name}": "0" for name in (
        "control_map", "victim_mask", "credit_mask", "threshold", "packet_size", "credit_starvation_threshold",
        "marking_rate",
    )},
    "cc_sw_cong_setting_credit_starvation_return_delay": "0:0", "cc_ca_cong_setting_port_control": "0",
    "cc_ca_cong_setting_control_map": "0", **dict.fromkeys(KEYS_BY_SL, "0 0"),
}
"""The keys that change only what OpenSM sends and answers, with their defaults."""

INPUT_KEYS: dict[str, tuple[str, ...]] = {
    "root_guid_file": ("updn", "ftree"), "cn_guid_file": _CN_ENGINES, "io_guid_file": _CN_ENGINES,
    "ids_guid_file": ("updn",), "lfts_file": ("file",), "lid_matrix_dump_file": ("file",),
    "torus_config": ("torus-2QoS",), "partition_config_file": ENGINES, "qos_policy_file": ENGINES,
    "hop_weights_file": ENGINES, "port_prof_ignore_file": ENGINES, "guid_routing_order_file": ENGINES,
    "port_search_ordering_file": ENGINES, "dimn_ports_file": ENGINES, "prefix_routes_file": (),
}
"""The keys that name a file for OpenSM to read, with the engines under which that file could change a verdict."""

MACHINE_KEYS = {
    "guid": "0", "daemon": _OFF, "console": "off", "console_port": "10000", "event_plugin_name": "",
    "event_plugin_options": "", "log_file": "/var/log/opensm.log", "log_flags": "3", "log_max_size": "0",
    "log_prefix": "", "force_log_flush": _OFF, "accum_log_file": _ON, "dump_files_dir": "/var/log/",
    "per_module_logging_file": "per-module-logging.conf", "node_name_map_name": "", "sa_db_file": "",
    "sa_db_dump": _OFF, "fsync_high_avail_files": _ON, "event_db_dump_file": "", "perfmgr": _OFF, "perfmgr_redir": _ON,
    "perfmgr_sweep_time_s": "180", "perfmgr_max_outstanding_queries": "500", "perfmgr_ignore_cas": _OFF,
    "perfmgr_rm_nodes": _ON, "perfmgr_log_errors": _ON, "perfmgr_query_cpi": _ON, "perfmgr_xmit_wait_log": _OFF,
    "perfmgr_xmit_wait_threshold": "65535",
}
"""The keys about the machine that OpenSM runs on (its adapter, files, sockets and plugins), with their defaults."""

USUAL_FILES = {
    "partition_config_file": "partitions.conf", "qos_policy_file": "qos-policy.conf", "torus_config": "torus-2QoS.conf",
    "prefix_routes_file": "prefix-routes.conf",
}
"""OpenSM looks for these in its own folder, such as /etc/opensm, unless it is told otherwise."""

# The names of each flag, and the key that it sets. The flags under "" are listed only so that they can be skipped.
_FLAGS_WITH_A_VALUE = {
    ("F", "config"): "config", ("P", "Pconfig"): "partition_config_file", ("R", "routing_engine"): "routing_engine",
    ("a", "root_guid_file"): "root_guid_file", ("u", "cn_guid_file"): "cn_guid_file",
    ("G", "io_guid_file"): "io_guid_file", ("m", "ids_guid_file"): "ids_guid_file", ("U", "lfts_file"): "lfts_file",
    ("M", "lid_matrix_file"): "lid_matrix_dump_file", ("Y", "qos_policy_file"): "qos_policy_file",
    ("w", "hop_weights_file"): "hop_weights_file", ("i", "ignore_guids"): "port_prof_ignore_file",
    ("X", "guid_routing_order_file"): "guid_routing_order_file", ("S", "sadb_file"): "sa_db_file",
    ("O", "port_search_ordering_file", "dimn_ports_file"): "port_search_ordering_file", ("f", "log_file"): "log_file",
    ("torus_config",): "torus_config", ("prefix_routes_file",): "prefix_routes_file",
    (
        *"cdDglLstZpnqkCH", "create-config", "debug", "guid", "lmc", "sweep", "timeout", "log_limit", "part_enforce",
        "cc_key", "maxsmps", "console", "priority", "subnet_prefix", "smkey", "scatter-ports", "max_reverse_hops",
        "console-port", "pidfile", "perfmgr_sweep_time_s", "lash_start_vl", "sm_sl", "retries", "log_prefix",
        "nue_max_num_vls", "dump_files_dir",
    ): "",
}
_FLAGS_ALONE = {
    ("Q", "qos"): "qos", ("I", "inactive"): "sm_inactive",
    (
        *"ezANWBvVhoryx", "version", "verbose", "erase_log_file", "no_part_enforce", "allow_both_pkeys", "help", "once",
        "congestion_control", "reassign_lids", "ucast_cache", "connect_roots", "port-shifting", "stay_on_fatal",
        "honor_guid2lid", "daemon", "perfmgr", "consolidate_ipv6_snm_req", "do_mesh_analysis",
        "guid_routing_order_no_scatter",
    ): "",
}
# fmt: on
_TAKES_A_VALUE = {name: key for names, key in _FLAGS_WITH_A_VALUE.items() for name in names}
_KEY_OF_FLAG = _TAKES_A_VALUE | {name: key for names, key in _FLAGS_ALONE.items() for name in names}

_LINE = re.compile(r"(\w++)(?:\s++(?!=)(.*)|)", re.ASCII | re.DOTALL)
_PLAIN_VALUE = re.compile(r"[\w \t,:.+-]*+", re.ASCII)
_UNSET = "(null)"
_LINE_BYTES = 1021
"""The longest line that OpenSM reads whole. It takes the rest of a longer line for a new line."""
_DEFAULTS = SUBNET_KEYS | MACHINE_KEYS | USUAL_FILES


class Setting(NamedTuple):
    """One line of opensm.conf, or one flag that stands for such a line."""

    key: str
    value: str
    """The text of the value, which is empty for `(null)`."""
    source: str
    line: int | None = None

    def error(self, cause: str) -> InputError:
        return InputError(cause, self.source, self.line)

    def number(self) -> int:
        if (number := c_integer(self.value)) is None:
            raise self.error(f'{self.key} is a whole number, not "{excerpt(self.value)}"')
        return number

    @property
    def is_on(self) -> bool:
        return self.value == _ON  # to OpenSM, `true` and `1` are false

    @property
    def is_default(self) -> bool:
        usual = _DEFAULTS.get(self.key, "")
        if not self.value or not usual:
            return not self.value
        if usual in (_ON, _OFF):
            return self.is_on == (usual == _ON)
        if usual.endswith(".conf"):  # each distribution has its own folder for these
            return PurePosixPath(self.value).name == usual
        if (number := c_integer(usual)) is not None:
            return c_integer(re.sub("^0x0+(?=.)", "0x", self.value)) == number
        return self.value.split() == usual.split()

    def __str__(self) -> str:
        """The setting as messages show it, which is without the value of a secret such as `m_key`."""
        return self.key if self.key.endswith("key") else f"{self.key} {excerpt(self.value)}"


def is_opensm(name: str) -> bool:
    return Path(name).name in ("opensm", "lt-opensm")  # libtool's name for it in a build tree


def opensm_flags(command: Sequence[str]) -> dict[str, str] | None:
    """The values of a command's flags for files, engines, QoS and `--inactive`, by their keys in opensm.conf.

    The file of `-F` is under `config`. The result is None if the command does not run OpenSM. Words such as `env` or
    `timeout` may come before OpenSM's name.
    """
    words = iter(command)
    if not any(is_opensm(word) and not ("/" in word and os.path.isdir(word)) for word in words):  # noqa: PTH112
        return None
    found = {}
    for word in words:  # `any` has consumed the words up to OpenSM's name
        if word == "--":
            break
        for name, attached in _flags_in(word):
            value = (next(words, "") if attached is None else attached) if name in _TAKES_A_VALUE else _ON
            if key := _KEY_OF_FLAG[name]:
                found[key] = value
    return found


def read_settings(path: PathLike) -> dict[str, Setting]:
    """The settings by key, or by key and SL where a key has a line for each SL. As in OpenSM, the last line counts."""
    source = source_name(path)
    settings = {}
    for number, line in numbered_lines(read_text(path, MAX_GUID_FILE_BYTES)):
        if not (statement := line.partition("#")[0].strip()):
            continue
        if (match := _LINE.fullmatch(statement)) is None:
            cause = f"a line of opensm.conf is a key, a space and a value, not: {excerpt(statement)}"
            raise InputError(cause, source, number)
        key, value = match.groups("")
        if len(value) > 1 and value[0] == value[-1] and value[0] in "\"'":
            value = value[1:-1]
        name = " ".join([key, *value.split()[:1]]) if key in KEYS_BY_SL else key
        settings[name] = Setting(key, "" if value == _UNSET else value, source, number)
    return settings


def subnet_lines(settings: Iterable[Setting]) -> list[str]:
    """The lines of the opensm.conf that emu writes for OpenSM, which holds only the settings in SUBNET_KEYS.

    A value is refused if OpenSM might read a part of it as another key.
    """
    lines = []
    for setting in settings:
        if setting.key not in SUBNET_KEYS or not setting.value:
            continue
        lines.append(f"{setting.key} {setting.value}\n")
        if not _PLAIN_VALUE.fullmatch(setting.value):
            raise setting.error(f"the value of {setting.key} has a character that OpenSM has no use for")
        if len(lines[-1]) > _LINE_BYTES:
            raise setting.error(f"the line is longer than {_LINE_BYTES:,} bytes, where OpenSM cuts a line in two")
    return lines


def _flags_in(word: str) -> Iterator[tuple[str, str | None]]:
    """The flags in a word, each with any value that is attached to it.

    As for getopt_long_only, a long flag may have one dash and may be abbreviated, and short flags may be joined.
    """
    if not word.startswith("-") or word == "-":
        return
    typed, equals, value = word.removeprefix("-").removeprefix("-").partition("=")
    is_letter = len(word) == 2 and typed in _KEY_OF_FLAG
    long_names = [name for name in _KEY_OF_FLAG if len(name) > 1 and name.startswith(typed)]
    if long_names and not is_letter:
        yield typed if typed in long_names else long_names[0], value if equals else None
        return
    for end, letter in enumerate(word[1:], 2):
        if letter not in _KEY_OF_FLAG:
            return
        yield letter, word[end:] or None
        if letter in _TAKES_A_VALUE:
            return

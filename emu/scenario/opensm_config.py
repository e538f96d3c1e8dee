"""The options of a run that a site's opensm.conf stands for, and what emu must leave out of it."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from emu.base.errors import UsageError
from emu.base.files import PathLike
from emu.base.inputs import guarded, inputs_so_far, note_inputs
from emu.formats.settings.opensm_conf import Setting, read_settings
from emu.formats.text import c_integer, excerpt, source_name
from emu.routing.registry import engine_name
from emu.scenario.options import FILE_OPTIONS, OPTIONS, AppliedConfig

_NOT_MODELLED: dict[str, int | None] = {
    # Each has the number that changes nothing, or None for a switch or a file that is off unless it is set.
    "avoid_throttled_links": None, "congestion_control": None, "connect_roots": None, "disable_multicast": None,
    "force_heavy_sweep": None, "force_link_speed": 15, "force_link_speed_ext": 31, "force_link_width": 255,
    "guid_routing_order_file": None, "honor_guid2lid_file": None, "ids_guid_file": None, "ignore_other_sm": None,
    "lash_start_vl": 0, "lid_matrix_dump_file": None, "lmc_esp0": None, "m_key": 0, "max_reverse_hops": 0,
    "no_partition_enforcement": None, "allow_both_pkeys": None, "polling_retry_number": 4,
    "port_prof_ignore_file": None, "port_profile_switch_nodes": None, "port_search_ordering_file": None,
    "port_shifting": None, "qos": None, "quasi_ftree_indexing": None, "reassign_lids": None, "scatter_ports": 0,
    "sm_inactive": None, "sminfo_polling_timeout": 10_000, "use_ucast_cache": None,
    # NVIDIA's OpenSM has these too.
    "held_back_sw_file": None, "pgrp_policy_file": None, "rch_policy_file": None, "topo_policy_file": None,
}  # fmt: skip
_NOT_MODELLED_UNLESS = {"sweep_on_trap": "TRUE", "part_enforce": "both"}
_STOCK_FILES = ("/etc/opensm/partitions.conf",)
"""OpenSM names these whether or not a site has them."""
_FILE_KEY_ENDINGS = ("_file", "node_name_map_name", "torus_config")
_STAND_INS = {"torus-2QoS": "dateline"}
_BETTER_BALANCED = ("updn", "ftree", "ar_updn", "ar_ftree")
_LANES_BY_CODE = {1: 1, 2: 2, 3: 4, 4: 8, 5: 8}  # 5 allows 15, but ports have 8 unless a run asks for more
_HIGHEST_CODE = 255  # OpenSM takes any byte, as it is only an upper bound
_UNLIMITED_SMPS = (1 << 31) - 1
_MS_PER_S = 1000


@guarded()
def apply_config(path: PathLike, given: Mapping[str, Any]) -> dict[str, Any]:
    """The `given` options, and for the others what the file says."""
    config = _Config(path)
    note_inputs(config.files_named())
    options = dict(given)
    for name, option in OPTIONS.items():
        setting = config.settings.get(option.key or "")
        if name in (*given, "engine", "tables") or not (setting and setting.value):
            continue
        if (value := config.value(name, setting)) is not None:
            options[name] = value
    if "engine" not in given or given["engine"] == "file":
        config.choose_engine(options)
    return options | {"config": AppliedConfig(config.all_warnings(), inputs_so_far())}


class _Config:
    def __init__(self, path: PathLike) -> None:
        self._path, self.settings = path, read_settings(path)
        known = {*_NOT_MODELLED, *_NOT_MODELLED_UNLESS, *(option.key for option in OPTIONS.values())}
        self._left_out = [_shown(setting) for setting in self.settings.values() if _is_not_modelled(setting)]
        self._warnings: list[str] = []
        if known.isdisjoint(self.settings):
            self._warnings.append(f"{source_name(path)} has no setting that emu knows, so OpenSM's defaults hold")

    def all_warnings(self) -> tuple[str, ...]:
        left_out = f"{source_name(self._path)} has settings that emu does not model: {', '.join(self._left_out)}"
        return (*[left_out] * bool(self._left_out), *self._warnings)

    def files_named(self) -> Iterator[Path]:
        """All are the site's own, also those that emu does not model or that an option overrides."""
        for key, setting in self.settings.items():
            if setting.value and key.endswith(_FILE_KEY_ENDINGS):
                yield from filter(os.path.isfile, (Path(setting.value), *self._beside(setting.value)))

    def _beside(self, named: str) -> list[Path]:
        return [Path(self._path).parent / name for name in (named, Path(named).name)]

    def value(self, name: str, setting: Setting) -> Any:
        """For the option of this name, or None if it keeps its default."""
        if name in FILE_OPTIONS:
            return self.file(setting)
        value: float = setting.number()
        if name == "sweep_interval_s" and not value:
            self._left_out.append(_shown(setting))
            return None
        if name == "max_lanes":
            if not 1 <= value <= _HIGHEST_CODE:
                raise setting.error(f"{setting.key} is from 1 to {_HIGHEST_CODE}, not {value}")
            return _LANES_BY_CODE[min(int(value), max(_LANES_BY_CODE))]
        if name == "max_smps":
            value = value or _UNLIMITED_SMPS
        elif name.endswith("_s"):
            value /= _MS_PER_S if name == "smp_timeout_s" else 1
        try:
            OPTIONS[name].check(setting.key, value)
        except UsageError as error:
            raise setting.error(str(error)) from None
        return value

    def choose_engine(self, options: dict[str, Any]) -> None:
        """As OpenSM does: it skips what it cannot run, and ends with minhop unless `no_fallback` is listed."""
        listed = self.settings.get("routing_engine")
        words = (options.get("engine") or (listed.value if listed else "")).replace(",", " ").split()
        names = [name for word in dict.fromkeys(words) if word != "no_fallback" and (name := self._engine(word))]
        if names[:1] == ["file"]:
            dump = self.settings.get("lfts_file")
            if "tables" not in options and dump and dump.value:
                options["tables"] = self.file(dump)
            if options.get("tables") is not None or "engine" in options:
                options["engine"] = "file"
                return
        names = [name for name in names if name != "file"] + ["minhop"] * ("no_fallback" not in words)
        if not names:
            assert listed is not None
            raise listed.error("emu can run none of these engines, and no_fallback forbids minhop; give --engine")
        options["engine"] = ",".join(dict.fromkeys(names))
        if "nue" in names and (lanes := self.settings.get("nue_max_num_vls")) and lanes.value != "0":
            self._left_out.append(_shown(lanes))
        if names[0] in _BETTER_BALANCED and options.get("tables") is None:
            self._warnings.append(
                "emu's updn and ftree balance better than OpenSM's, so a what-if can flatter production;"
                " start from the site's own tables with --tables, or run the real OpenSM under emu serve"
            )

    def _engine(self, word: str) -> str | None:
        if word in _STAND_INS:
            self._warnings.append(f"{word} runs as emu's {_STAND_INS[word]}, which finds the torus for itself")
        try:
            return engine_name(_STAND_INS.get(word, word))
        except UsageError:
            self._left_out.append(f"routing_engine {excerpt(word)}")
            return None

    def file(self, setting: Setting) -> str | None:
        """A site's files are often copied into one folder, so one that is absent is looked for beside this one."""
        named, place = setting.value, f"{setting.source}:{setting.line}: {setting.key}"
        if os.path.isfile(named):  # noqa: PTH113 (Path raises on a long name)
            return os.path.abspath(named) if named == "-" else named  # noqa: PTH100
        for beside in self._beside(named):
            if os.path.isfile(beside):  # noqa: PTH113
                if Path(named).is_absolute():
                    self._warnings.append(f"{place} {excerpt(named)} is absent here, so {beside} was read")
                return str(beside)
        if named not in _STOCK_FILES:
            self._warnings.append(f"{place} {excerpt(named)} is absent here, so the run goes on without it")
        return None


def _is_not_modelled(setting: Setting) -> bool:
    key, value = setting.key, setting.value
    if not value or key not in _NOT_MODELLED:
        return bool(value) and value != _NOT_MODELLED_UNLESS.get(key, value)
    if (neutral := _NOT_MODELLED[key]) is not None:
        return c_integer(value) != neutral
    names_file = key.endswith("_file") and key != "honor_guid2lid_file"
    return names_file or value == "TRUE"  # to OpenSM, `true` is false


def _shown(setting: Setting) -> str:
    return setting.key if setting.key == "m_key" else f"{setting.key} {excerpt(setting.value)}"

"""Running with a site's opensm.conf: who is the manager, and which of the settings it is given.

The real OpenSM runs if it can. It gets a private copy of the settings that concern the subnet, and of the files that
those settings name; the run's options override both. Otherwise emu's manager *stands in*, under the options that bring
it closest to the site's OpenSM. Either way, a warning lists the settings that were not followed, and a *caveat*, a
clause added to every conclusion, names whatever could have changed the verdict.
"""

import contextlib
import math
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from emu.base.errors import UsageError
from emu.base.files import PathLike, guarded, inputs_so_far
from emu.base.limits import MAX_DATA_LANES, SERVICE_LEVELS
from emu.formats.settings import lists
from emu.formats.settings.opensm_conf import (
    ENGINES,
    INPUT_KEYS,
    MACHINE_KEYS,
    SUBNET_KEYS,
    Setting,
    opensm_flags,
    subnet_lines,
)
from emu.formats.text import c_integer, excerpt, read_text
from emu.launch.program import ProgramLauncher
from emu.launch.tasks import EmuLauncher
from emu.programs.launch import FOLDER, cached_build, checked_words, is_installed, search_path
from emu.routing.contract import RoutingOptions
from emu.routing.registry import engine_name
from emu.scenario.config.options import (
    FILE_OPTIONS,
    FOR_ANY_MANAGER,
    FOR_OPENSM,
    OPTIONS,
    USUAL_DATA_LANES,
    AppliedConfig,
    OpensmInputs,
    flag_of,
)
from emu.scenario.config.site import NO_FALLBACK, PARTITIONS_KEY, SiteSettings, caveat_of, read_site

_OPENSM = "opensm"
_CONFIG_FILE = "opensm.conf"
_ENGINES_IN_HELP = re.compile(rb"Supported engines:(.*?)(?:\n\n|\0)", re.DOTALL)
_NEEDED_BESIDE_OPENSM = ("partitions", "node_name_map", "max_smps")
"""The judge, the reports and an order study need these options under OpenSM too."""
_FOR_EMU_ALONE = [name for name in OPTIONS if name not in (*FOR_ANY_MANAGER, *FOR_OPENSM, "config")]
_NVIDIAS_POLICIES = ("held_back_sw_file", "pgrp_policy_file", "rch_policy_file", "topo_policy_file")
_DECISIVE_QOS_KEYS = ("vlarb_low", "vlarb_high", "sl2vl", "qos_policy_file")
"""The endings of the keys that can put a path on a lane that carries nothing."""

_STATIC_ENGINES = {"ar_updn": "updn", "ar_ftree": "ftree"}
"""For each adaptive engine, the static engine whose default ports it starts from and whose files it reads."""
_EMUS_ENGINES = {"torus-2QoS": "dateline", "sssp": "dfsssp"}
"""The nearest engine of emu's, for each engine of OpenSM's that emu does not have by name."""
_ONE_LANE_ENGINES = ("dor", "sssp")
"""OpenSM's engines that never use a second VL, although the engines that emu runs in their place would."""

_LANES_BY_CODE = {1: 1, 2: 2, 3: 4, 4: 8, 5: MAX_DATA_LANES}
"""The number of data VLs for each value of `max_op_vls`, which has the encoding of PortInfo's OperationalVLs."""
_MAX_LANE_CODE = 255  # OpenSM takes any byte, as it is only an upper bound
_UNLIMITED_SMPS = (1 << 31) - 1  # stands for `max_wire_smps 0`, which means no limit
_TIME_UNITS = {"smp_timeout_s": ("milliseconds", 1000), "sweep_interval_s": ("seconds", 1)}
"""OpenSM's unit for each option that is a time, and how many such units make a second."""


@guarded()
def apply_config(path: PathLike, given: Mapping[str, Any], why_not_opensm: str | None) -> dict[str, Any]:
    """The `given` options, completed from the opensm.conf at `path`. The `config` option becomes an `AppliedConfig`.

    `why_not_opensm` is the caller's own reason for emu's manager to stand in, if the caller has one.
    """
    flags = _flags_of_command(given.get("command"), given.get("cwd"))
    site = read_site(path, flags or {}, given.get("cwd"))
    if not any(key in SUBNET_KEYS or key in INPUT_KEYS or key in MACHINE_KEYS for key in site.settings):
        site.warnings.append(f"{site.source} has no setting that emu knows, so OpenSM's defaults hold")
    guid = site["guid"].number() if site["guid"].value else 0
    if flags is None and (reason := why_not_opensm or _why_opensm_cannot_run(site, given)):
        options, config = _StandIn(site, given).applied(reason)
    else:
        options, config = _for_opensm(site, given, is_own_build=flags is not None)
    return options | {
        "config": attrs.evolve(
            config, path=path, manager_guid=guid, read_from=inputs_so_far(), adaptive_sign=site.adaptive_sign
        )
    }


def opensm_launcher(inputs: OpensmInputs, options: Mapping[str, Any], routing: RoutingOptions) -> ProgramLauncher:
    """An OpenSM that reads only its private folder, where the run's options are written over the site's settings."""
    texts = {
        "root_guid_file": lists.write_guids(routing.roots),
        "cn_guid_file": lists.write_guids(routing.compute_nodes if options.get("compute_nodes") else ()),
        "io_guid_file": lists.write_guids(routing.io_nodes),
        "hop_weights_file": (f"{guid:#018x} {port} {cost}\n" for (guid, port), cost in routing.hop_weights.items()),
    }
    files = dict(inputs.files) | {key: data for key, lines in texts.items() if (data := "".join(lines).encode())}
    lines = [*inputs.lines, *_lines_from_options(options), *(f"{key} {FOLDER}/{key}\n" for key in files)]
    command = [*(options.get("command") or [_OPENSM]), "-F", f"{FOLDER}/{_CONFIG_FILE}"]
    return ProgramLauncher(command, files | {_CONFIG_FILE: "".join(lines).encode()}, cwd=options.get("cwd"))


def _flags_of_command(command: Sequence[PathLike | int] | None, cwd: PathLike | None) -> dict[str, str] | None:
    """The flags of the user's own OpenSM command, by their keys in opensm.conf, or None if there is no command."""
    if not command:
        return None
    words = checked_words(command, cwd)
    if (flags := opensm_flags(words)) is None:
        raise UsageError(f"--config is for OpenSM and for emu's own manager; give {words[0]} its file in its command")
    if "config" in flags:
        raise UsageError("give an opensm.conf to emu or in the command, not both")
    return flags


def _why_opensm_cannot_run(site: SiteSettings, given: Mapping[str, Any]) -> str | None:
    if (manager := given.get("manager")) not in (None, True, False):
        return "--manager asks for " + ("emu's manager" if manager == EmuLauncher.name else "your own")
    for name in _FOR_EMU_ALONE:
        if given.get(name) is not None and (name == "engine" or given[name] != OPTIONS[name].default):
            return f"{flag_of(name)} asks for emu's manager"
    if lacking := _engines_lacking(site.engines[:1]):
        return f"the open-source OpenSM has no engine {excerpt(lacking[0])}"
    if not is_installed(_OPENSM):
        return "it is not installed"
    try:
        checked_words([_OPENSM])
        cached_build()
    except UsageError as error:
        return str(error)
    return None


def _engines_lacking(engines: Sequence[str]) -> list[str]:
    """Of these engines, those that open-source OpenSM lacks and that the installed OpenSM does not list in its help.

    The help text is read from the executable file, since running the program would start a subnet manager outside the
    emulation. If the text is not found there, as with a wrapper script, only the open-source engines count. Should the
    help list an engine that OpenSM cannot use, the run's warnings still report the fallback, from OpenSM's log.
    """
    lacking = [name for name in engines if name not in ENGINES]
    if lacking and (program := shutil.which(_OPENSM, path=search_path())):
        with contextlib.suppress(OSError):
            if listed := _ENGINES_IN_HELP.search(Path(program).read_bytes()):
                names = re.findall(r"[\w-]+", listed[1].decode(errors="replace"))
                return [name for name in lacking if name not in names]
    return lacking


def _for_opensm(
    site: SiteSettings, given: Mapping[str, Any], is_own_build: bool
) -> tuple[dict[str, Any], AppliedConfig]:
    from_file = _options_from_keys(site)
    options = {name: from_file[name] for name in _NEEDED_BESIDE_OPENSM if name in from_file} | dict(given)
    replaced = {*_keys_given(given), PARTITIONS_KEY}
    files = {key: read_text(path).encode() for key, path in site.files.items() if key in INPUT_KEYS.keys() - replaced}
    passed = (*SUBNET_KEYS, *INPUT_KEYS, "guid", "node_name_map_name")
    warnings = []
    if withheld := [str(each) for each in site.settings.values() if each.key not in passed and not each.is_default]:
        warnings.append(f"{site.source} has settings that OpenSM was not given: {', '.join(withheld)}")
    if site["sm_inactive"].is_on:
        warnings.append(f"{site.source} has sm_inactive TRUE, so OpenSM configures nothing until a master wakes it")
    lacking = [] if is_own_build else _engines_lacking(site.engines)
    left_out = _files_left_out(site, [name for name in site.engines if name not in lacking], given)
    left_out += [f"the engine {excerpt(name)}, which OpenSM lacks" for name in lacking]
    return options, AppliedConfig(
        warnings=(*warnings, *site.warnings),
        caveat=caveat_of(left_out, has_policy=site.has_policy),
        opensm=OpensmInputs(tuple(subnet_lines(site.settings.values())), files, site["qos"].is_on, site.has_policy),
    )


class _StandIn:
    """Works out the options that bring emu's manager closest to a site's OpenSM."""

    def __init__(self, site: SiteSettings, given: Mapping[str, Any]) -> None:
        self._site = site
        self._given = given
        self._options = _options_from_keys(site) | dict(given)
        self._engines: list[str] = str(given.get("engine", "")).replace(",", " ").split()
        """The engines that will be tried, by OpenSM's names."""
        self._unknown_engines: list[str] = []
        self._followed_keys = {"guid", "qos", *(option.key for name, option in OPTIONS.items() if name != "sl2vl")}
        self._warnings: list[str] = []

    def applied(self, why_not_opensm: str) -> tuple[dict[str, Any], AppliedConfig]:
        site = self._site
        given = self._given
        if "engine" not in given or given["engine"] == "file":
            self._choose_engines()
        if "engine" not in given and self._engines[0] == "nue" and "max_lanes" not in given:
            self._limit_nue()
        if "sl2vl" not in given and (sl2vl := self._sl2vl()):
            self._options["sl2vl"] = sl2vl

        warnings = [*site.warnings, *self._warnings]
        if ignored := ", ".join(self._ignored_settings()):
            warnings.insert(0, f"{site.source} has settings that emu does not model: {ignored}")
        left_out = _files_left_out(site, [*site.engines, *self._engines], given)
        if site["sm_inactive"].is_on:
            left_out.append("sm_inactive TRUE")
        keys = [key for key in self._unfollowed_keys() if key.endswith(_DECISIVE_QOS_KEYS)]
        if keys := [key for key in keys if site["qos"].is_on and (key in site.files or key not in INPUT_KEYS)]:
            left_out.append(f"the file's {', '.join(keys)}")
        whose = "emu's" if given.get("manager") in (None, True, False, EmuLauncher.name) else "your own manager's"
        tables = "" if self._options.get("tables") is None else "the given tables and "
        caveat = caveat_of(left_out, f"is about {tables}{whose} routing, as OpenSM was not run ({why_not_opensm})")
        return self._options, AppliedConfig(warnings=tuple(warnings), caveat=caveat)

    def _choose_engines(self) -> None:
        """OpenSM skips the engines that it cannot run, and ends with minhop unless `no_fallback` is listed."""
        site = self._site
        options = self._options
        words = self._engines or site.engine_words
        usable = [word for word in words if word != NO_FALLBACK and self._can_run(word)]
        if usable[:1] == ["file"]:
            if options.get("tables") is None and "lfts_file" in site.files:
                options["tables"] = site.files["lfts_file"]
            if options.get("tables") is not None or "engine" in options:
                self._engines = ["file"]
                options["engine"] = "file"
                return
        self._engines = [word for word in usable if word != "file"] + ([] if NO_FALLBACK in words else ["minhop"])
        if not self._engines:
            cause = "emu can run none of these engines, and no_fallback forbids minhop; give --engine"
            raise site["routing_engine"].error(cause)
        options["engine"] = ",".join(dict.fromkeys(_EMUS_ENGINES.get(word, word) for word in self._engines))
        first = self._engines[0]
        if 0 in (options.get("ar_mode"), options.get("ar_sl_mask")):  # adaptation is off
            first = _STATIC_ENGINES.get(first, first)
        if first in ("updn", "ftree") and options.get("tables") is None:
            self._warnings.append(
                "emu's updn and ftree balance better than OpenSM's, so a what-if can flatter production;"
                " start from the site's own tables with --tables"
            )

    def _can_run(self, engine: str) -> bool:
        if engine == "torus-2QoS" and not (self._site["qos"].is_on and "torus_config" in self._site.files):
            self._warnings.append("OpenSM's torus-2QoS routes only with qos TRUE and its own file, so it is skipped")
            return False
        if engine in _EMUS_ENGINES:
            self._warnings.append(f"{engine} runs as emu's {_EMUS_ENGINES[engine]}, which finds the shape for itself")
            return True
        try:
            engine_name(engine)
        except UsageError:
            self._unknown_engines.append(engine)
            return False
        return True

    def _limit_nue(self) -> None:
        setting = self._site["nue_max_num_vls"]
        self._followed_keys.add(setting.key)
        if lanes := (setting.number() if setting.value else 1):  # 0 means as many as the ports have
            self._options["max_lanes"] = min(lanes, self._options.get("max_lanes", USUAL_DATA_LANES))

    def _sl2vl(self) -> str | None:
        """The SL-to-VL table that OpenSM would leave in the switches, or None to keep the table of emu's engine.

        Without `qos` OpenSM writes no such table, however many SLs its engine counts on, so every SL stays on VL 0.
        """
        site = self._site
        engine = self._engines[0] if self._engines else None  # an empty `engine` option is refused later
        if not site["qos"].is_on or ("engine" not in self._given and engine in _ONE_LANE_ENGINES):
            return "0"
        setting = site["qos_swe_sl2vl"] if site["qos_swe_sl2vl"].value else site["qos_sl2vl"]
        if not setting.value or engine in ("torus-2QoS", "dateline"):
            return None
        self._followed_keys.add(setting.key)
        lanes = [c_integer(word) for word in setting.value.replace(",", " ").split()[:SERVICE_LEVELS]]
        if not lanes or not all(lane is not None and lane <= MAX_DATA_LANES for lane in lanes):
            raise setting.error(f"{setting.key} is a list of lanes from 0 to {MAX_DATA_LANES}")
        return ",".join(map(str, lanes))

    def _ignored_settings(self) -> Iterator[str]:
        """Every setting that is not OpenSM's default, and that no option stands for."""
        yield from (str(self._site[key]) for key in self._unfollowed_keys() if key in self._site.settings)
        yield from (f"routing_engine {excerpt(word)}" for word in self._unknown_engines)

    def _unfollowed_keys(self) -> Iterator[str]:
        site = self._site
        for key in dict.fromkeys([*site.settings, *site.files]):
            if key == "sweep_interval" and "sweep_interval_s" not in self._options and site[key].value:
                yield key  # the value is 0, for no light sweeps, which emu's manager cannot do without
            elif key not in self._followed_keys and (
                (key in INPUT_KEYS and key in site.files) or not site[key].is_default
            ):
                yield key


def _keys_given(given: Mapping[str, Any]) -> set[str | None]:
    """The keys of opensm.conf for which the run has an option of its own."""
    return {OPTIONS[name].key for name, value in given.items() if name in OPTIONS and value is not None}


def _files_left_out(site: SiteSettings, engines: Sequence[str], given: Mapping[str, Any]) -> list[str]:
    """The files that could change the verdict, and that neither the site's folder nor an option supplies."""
    absent = site.absent_files([_STATIC_ENGINES.get(name, name) for name in engines], _keys_given(given))
    return absent + [f"NVIDIA's {excerpt(site[key].value)} ({key})" for key in _NVIDIAS_POLICIES if site[key].value]


def _options_from_keys(site: SiteSettings) -> dict[str, Any]:
    """The options that one key of the file sets, each checked and in emu's units."""
    found: dict[str, Any] = {}
    for name, option in OPTIONS.items():
        if option.key is None or name in ("engine", "tables", "sl2vl"):
            continue
        if name in FILE_OPTIONS:
            found[name] = site.files.get(option.key)
        elif site[option.key].value:
            found[name] = _number_for(name, site[option.key])
    return {name: value for name, value in found.items() if value is not None}


def _number_for(name: str, setting: Setting) -> float | None:
    """The value that a setting gives the option of this name, or None if the option keeps its default."""
    value: float = setting.number()
    if name == "sweep_interval_s" and not value:
        return None
    if name == "max_lanes":
        if not 1 <= value <= _MAX_LANE_CODE:
            raise setting.error(f"{setting.key} is from 1 to {_MAX_LANE_CODE}, not {value}")
        return min(_LANES_BY_CODE.get(int(value), USUAL_DATA_LANES), USUAL_DATA_LANES)
    if name == "max_smps":
        value = value or _UNLIMITED_SMPS
    elif name in _TIME_UNITS:
        value /= _TIME_UNITS[name][1]
    try:
        OPTIONS[name].check(setting.key, value)
    except UsageError as error:
        raise setting.error(str(error)) from None
    return value


def _lines_from_options(options: Mapping[str, Any]) -> Iterator[str]:
    """A line of opensm.conf for each numeric option that is given, in OpenSM's units."""
    for name in FOR_OPENSM:
        if (value := options.get(name)) is None or OPTIONS[name].bounds is None:
            continue
        if name == "max_lanes":
            value = max(code for code, lanes in _LANES_BY_CODE.items() if lanes <= value)
        elif name in _TIME_UNITS:
            unit, per_second = _TIME_UNITS[name]
            value *= per_second
            if not math.isclose(value, round(value)):
                raise UsageError(f"OpenSM takes {flag_of(name)} in whole {unit}")
            value = round(value)
        yield f"{OPTIONS[name].key} {value}\n"

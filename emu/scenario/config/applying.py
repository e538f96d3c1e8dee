"""Who runs with a site's opensm.conf, and with which of its settings."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import attrs

from emu.base.errors import UsageError
from emu.base.files import PathLike
from emu.base.inputs import guarded, inputs_so_far
from emu.formats.settings import lists
from emu.formats.settings.opensm_conf import subnet_lines
from emu.formats.settings.opensm_keys import INPUT_KEYS, MACHINE_KEYS, SUBNET_KEYS, opensm_flags
from emu.formats.text import excerpt, read_text
from emu.launch.program import ProgramLauncher
from emu.launch.tasks import EmuLauncher
from emu.programs.build import cached_build
from emu.programs.launch import FOLDER, checked_words, is_installed
from emu.routing.contract import RoutingOptions
from emu.scenario.config.site import SiteSettings, caveat_of, opensm_lacks, read_site
from emu.scenario.config.stand_in import LANES_BY_CODE, MS_PER_S, StandIn, plain_options
from emu.scenario.options import FOR_ANY_MANAGER, FOR_OPENSM, OPTIONS, AppliedConfig, OpensmInputs, flag_of

_OPENSM = "opensm"
_CONFIG_FILE = "opensm.conf"
_ALSO_OPTIONS = ("partitions", "node_name_map", "max_smps")
"""The judge, the reports and an order study need these under OpenSM too."""
_FOR_EMU_ALONE = [name for name in OPTIONS if name not in (*FOR_ANY_MANAGER, *FOR_OPENSM, "config")]
_NVIDIAS_POLICIES = ("held_back_sw_file", "pgrp_policy_file", "rch_policy_file", "topo_policy_file")
_ADAPTIVE = {"ar_updn": "updn", "ar_ftree": "ftree"}


@guarded()
def apply_config(path: PathLike, given: Mapping[str, Any], why_not_opensm: str | None) -> dict[str, Any]:
    """The `given` options, and for the others what the file says. `config` then tells who is to run."""
    flags = _flags_of_command(given.get("command"))
    site = read_site(path, flags or {})
    if not any(key in SUBNET_KEYS or key in INPUT_KEYS or key in MACHINE_KEYS for key in site.settings):
        site.warnings.append(f"{site.source} has no setting that emu knows, so OpenSM's defaults hold")
    guid = site["guid"].number() if site["guid"].value else 0
    if flags is None and (reason := why_not_opensm or _obstacle(site, given)):
        options, config = _for_a_stand_in(site, given, reason)
    else:
        options, config = _for_opensm(site, given, is_own_build=flags is not None)
    return options | {
        "config": attrs.evolve(
            config, path=path, manager_guid=guid, read_from=inputs_so_far(), adaptive_sign=site.adaptive_sign
        )
    }


def opensm_launcher(inputs: OpensmInputs, options: Mapping[str, Any], routing: RoutingOptions) -> ProgramLauncher:
    """It reads only its private folder, where the options of the run are written over the site's settings."""
    texts = {
        "root_guid_file": lists.write_guids(routing.roots),
        "cn_guid_file": lists.write_guids(routing.compute_nodes if options.get("compute_nodes") else ()),
        "io_guid_file": lists.write_guids(routing.io_nodes),
        "hop_weights_file": (f"{guid:#018x} {port} {cost}\n" for (guid, port), cost in routing.hop_weights.items()),
    }
    files = dict(inputs.files) | {key: data for key, lines in texts.items() if (data := "".join(lines).encode())}
    lines = [*inputs.lines, *_lines_for(options), *(f"{key} {FOLDER}/{key}\n" for key in files)]
    command = [*(options.get("command") or [_OPENSM]), "-F", f"{FOLDER}/{_CONFIG_FILE}"]
    return ProgramLauncher(command, files | {_CONFIG_FILE: "".join(lines).encode()}, cwd=options.get("cwd"))


def _flags_of_command(command: Any) -> dict[str, str] | None:
    if not command:
        return None
    words = checked_words(command)
    if (flags := opensm_flags(words)) is None:
        raise UsageError(f"--config is for OpenSM and for emu's own manager; give {words[0]} its file in its command")
    if "config" in flags:
        raise UsageError("give an opensm.conf to emu or in the command, not both")
    return flags


def _obstacle(site: SiteSettings, given: Mapping[str, Any]) -> str | None:
    """Why OpenSM cannot be the manager."""
    if (manager := given.get("manager")) not in (None, True, False):
        return "--manager asks for " + ("emu's manager" if manager == EmuLauncher.name else "your own")
    for name in _FOR_EMU_ALONE:
        if given.get(name) is not None and (name == "engine" or given[name] != OPTIONS[name].default):
            return f"{flag_of(name)} asks for emu's manager"
    if unknown := opensm_lacks(site.engines[:1]):
        return f"the open-source OpenSM has no engine {unknown[0]}"
    if not is_installed(_OPENSM):
        return "it is not installed"
    try:
        checked_words([_OPENSM])
        cached_build()
    except UsageError as error:
        return str(error)
    return None


def _for_opensm(
    site: SiteSettings, given: Mapping[str, Any], is_own_build: bool
) -> tuple[dict[str, Any], AppliedConfig]:
    plain = plain_options(site)
    options = {name: plain[name] for name in _ALSO_OPTIONS if name in plain} | dict(given)
    overridden = {OPTIONS[name].key for name, value in given.items() if name in OPTIONS and value is not None}
    files = {
        key: read_text(path).encode()
        for key, path in site.files.items()
        if key in INPUT_KEYS and key not in (*overridden, "partition_config_file")
    }
    passed = (*SUBNET_KEYS, *INPUT_KEYS, "guid", "node_name_map_name")
    withheld = [str(each) for each in site.settings.values() if each.key not in passed and not each.is_default]
    warnings = [f"{site.source} has settings that OpenSM was not given: {', '.join(withheld)}"] * bool(withheld)
    if site["sm_inactive"].is_on:
        warnings.append(f"{site.source} has sm_inactive TRUE, so OpenSM configures nothing until a master wakes it")
    lacking = [] if is_own_build else [f"the engine {name}, which OpenSM lacks" for name in opensm_lacks(site.engines)]
    return options, AppliedConfig(
        warnings=(*warnings, *site.warnings),
        caveat=caveat_of([*_left_out(site, site.engines, given), *lacking]),
        opensm=OpensmInputs(tuple(subnet_lines(site.settings.values())), files, site["qos"].is_on),
    )


def _for_a_stand_in(site: SiteSettings, given: Mapping[str, Any], reason: str) -> tuple[dict[str, Any], AppliedConfig]:
    stand_in = StandIn(site, given)
    ignored = ", ".join(stand_in.ignored())
    warnings = [f"{site.source} has settings that emu does not model: {ignored}"] * bool(ignored)
    engines = [_ADAPTIVE.get(name, name) for name in (*site.engines, *stand_in.engines)]
    left_out = _left_out(site, engines, given) + ["sm_inactive TRUE"] * site["sm_inactive"].is_on
    whose = "emu's" if given.get("manager") in (None, True, False, EmuLauncher.name) else "your own manager's"
    subject = f"{whose} routing" if stand_in.options.get("tables") is None else f"the given tables and {whose} routing"
    return stand_in.options, AppliedConfig(
        warnings=(*warnings, *site.warnings, *stand_in.warnings),
        caveat=caveat_of(left_out, f"is about {subject}, as OpenSM was not run ({reason})"),
    )


def _left_out(site: SiteSettings, engines: list[str], given: Mapping[str, Any]) -> list[str]:
    """The files that could change the verdict, and that neither the site's folder nor an option supplies."""
    supplied = {OPTIONS[name].key for name, value in given.items() if name in OPTIONS and value is not None}
    policies = [f"NVIDIA's {excerpt(site[key].value)} ({key})" for key in _NVIDIAS_POLICIES if site[key].value]
    return site.absent_files(engines, supplied) + policies


def _lines_for(options: Mapping[str, Any]) -> Iterator[str]:
    for name in FOR_OPENSM:
        option, value = OPTIONS[name], options.get(name)
        if value is None or option.bounds is None:
            continue
        if name == "max_lanes":
            value = max(code for code, lanes in LANES_BY_CODE.items() if lanes <= value)
        elif name.endswith("_s"):
            unit, per_second = ("milliseconds", MS_PER_S) if name == "smp_timeout_s" else ("seconds", 1)
            value *= per_second
            if not math.isclose(value, round(value)):
                raise UsageError(f"OpenSM takes {flag_of(name)} in whole {unit}")
            value = round(value)
        yield f"{option.key} {value}\n"

"""The options that make emu's manager as like a site's OpenSM as it can be."""

from collections.abc import Iterator, Mapping
from typing import Any

from emu.base.errors import UsageError
from emu.base.limits import MAX_DATA_LANES, SERVICE_LEVELS
from emu.formats.settings.opensm_conf import Setting
from emu.formats.settings.opensm_keys import INPUT_KEYS
from emu.formats.text import c_integer, excerpt
from emu.routing.registry import engine_name
from emu.scenario.config.site import NO_FALLBACK, SiteSettings
from emu.scenario.options import FILE_OPTIONS, OPTIONS

LANES_BY_CODE = {1: 1, 2: 2, 3: 4, 4: 8, 5: MAX_DATA_LANES}
MS_PER_S = 1000

_USUAL_LANES = 8  # ports have no more unless a run asks for them
_HIGHEST_CODE = 255  # OpenSM takes any byte, as it is only an upper bound
_UNLIMITED_SMPS = (1 << 31) - 1
_EMUS_ENGINES = {"torus-2QoS": "dateline", "sssp": "dfsssp"}
_ON_ONE_LANE = ("dor", "sssp")
"""OpenSM's engines that never use a second lane, where emu's would."""
_BETTER_BALANCED = ("updn", "ftree", "ar_updn", "ar_ftree")
_ALL_ON_LANE_0 = "0"


def plain_options(site: SiteSettings) -> dict[str, Any]:
    """Those that one key sets, each checked."""
    found: dict[str, Any] = {}
    for name, option in OPTIONS.items():
        if option.key is None or name in ("engine", "tables", "sl2vl"):
            continue
        if name in FILE_OPTIONS:
            found[name] = site.files.get(option.key)
        elif site[option.key].value:
            found[name] = _number(name, site[option.key])
    return {name: value for name, value in found.items() if value is not None}


class StandIn:
    def __init__(self, site: SiteSettings, given: Mapping[str, Any]) -> None:
        self._site = site
        self.options = plain_options(site) | dict(given)
        self.warnings: list[str] = []
        self._followed = {"guid", "qos", *(option.key for name, option in OPTIONS.items() if name != "sl2vl")}
        self._unknown_engines: list[str] = []
        self.engines: list[str] = str(given.get("engine", "")).replace(",", " ").split()
        """By OpenSM's names."""
        if "engine" not in given or given["engine"] == "file":
            self._choose_engine()
        if "engine" not in given and self.engines[0] == "nue" and "max_lanes" not in given:
            self._limit_nue()
        if "sl2vl" not in given and (lanes := self._lane_map(is_sites_engine="engine" not in given)):
            self.options["sl2vl"] = lanes

    def ignored(self) -> Iterator[str]:
        """Every setting that is not OpenSM's default, and that no option stands for."""
        site = self._site
        for setting in site.settings.values():
            if setting.key == "sweep_interval" and "sweep_interval_s" not in self.options and setting.value:
                yield str(setting)
            elif setting.key not in self._followed:
                is_here = setting.key in INPUT_KEYS and setting.key in site.files
                if is_here or not setting.is_default:
                    yield str(setting)
        yield from (f"routing_engine {excerpt(word)}" for word in self._unknown_engines)

    def _choose_engine(self) -> None:
        """As OpenSM does: it skips what it cannot run, and ends with minhop unless `no_fallback` is listed."""
        site, options = self._site, self.options
        words = self.engines or site.engine_words
        usable = [word for word in words if word != NO_FALLBACK and self._can_run(word)]
        if usable[:1] == ["file"]:
            if options.get("tables") is None and "lfts_file" in site.files:
                options["tables"] = site.files["lfts_file"]
            if options.get("tables") is not None or "engine" in options:
                self.engines = ["file"]
                options["engine"] = "file"
                return
        self.engines = [word for word in usable if word != "file"] + ["minhop"] * (NO_FALLBACK not in words)
        if not self.engines:
            cause = "emu can run none of these engines, and no_fallback forbids minhop; give --engine"
            raise site["routing_engine"].error(cause)
        options["engine"] = ",".join(dict.fromkeys(_EMUS_ENGINES.get(word, word) for word in self.engines))
        if self.engines[0] in _BETTER_BALANCED and options.get("tables") is None:
            self.warnings.append(
                "emu's updn and ftree balance better than OpenSM's, so a what-if can flatter production;"
                " start from the site's own tables with --tables"
            )

    def _can_run(self, word: str) -> bool:
        if word == "torus-2QoS" and not (self._site["qos"].is_on and "torus_config" in self._site.files):
            self.warnings.append("OpenSM's torus-2QoS routes only with qos TRUE and its own file, so it is skipped")
            return False
        if word in _EMUS_ENGINES:
            self.warnings.append(f"{word} runs as emu's {_EMUS_ENGINES[word]}, which finds the shape for itself")
        try:
            engine_name(_EMUS_ENGINES.get(word, word))
        except UsageError:
            self._unknown_engines.append(word)
            return False
        return True

    def _limit_nue(self) -> None:
        self._followed.add("nue_max_num_vls")
        setting = self._site["nue_max_num_vls"]
        if lanes := (setting.number() if setting.value else 1):  # 0 means as many as the ports have
            self.options["max_lanes"] = min(lanes, self.options.get("max_lanes", _USUAL_LANES))

    def _lane_map(self, is_sites_engine: bool) -> str | None:
        """Without `qos`, OpenSM writes no lane map, however many SLs its engine counts on."""
        site = self._site
        if not site["qos"].is_on or (is_sites_engine and self.engines[0] in _ON_ONE_LANE):
            return _ALL_ON_LANE_0
        setting = site["qos_swe_sl2vl"] if site["qos_swe_sl2vl"].value else site["qos_sl2vl"]
        if not setting.value or self.engines[0] in ("torus-2QoS", "dateline"):  # those write maps of their own
            return None
        self._followed.add(setting.key)
        lanes = [c_integer(word) for word in setting.value.replace(",", " ").split()[:SERVICE_LEVELS]]
        if not lanes or not all(lane is not None and lane <= MAX_DATA_LANES for lane in lanes):
            raise setting.error(f"{setting.key} is a list of lanes from 0 to {MAX_DATA_LANES}")
        return ",".join(map(str, lanes))


def _number(name: str, setting: Setting) -> float | None:
    """For the option of this name, or None if it keeps its default."""
    value: float = setting.number()
    if name == "sweep_interval_s" and not value:
        return None
    if name == "max_lanes":
        if not 1 <= value <= _HIGHEST_CODE:
            raise setting.error(f"{setting.key} is from 1 to {_HIGHEST_CODE}, not {value}")
        return min(LANES_BY_CODE.get(int(value), _USUAL_LANES), _USUAL_LANES)
    if name == "max_smps":
        value = value or _UNLIMITED_SMPS
    elif name.endswith("_s"):
        value /= MS_PER_S if name == "smp_timeout_s" else 1
    try:
        OPTIONS[name].check(setting.key, value)
    except UsageError as error:
        raise setting.error(str(error)) from None
    return value

"""What ibsim's net files add to ibnetdiscover's records: settings, link options, modules and aliases."""

import re

import attrs

from emu.base.enums import NodeKind, Speed
from emu.base.errors import InputError
from emu.formats.fabrics.draft import Place, Rate
from emu.formats.text import c_integer, excerpt

SETTING = re.compile(
    r"(vendid|devid|sysimgguid|switchguid|caguid|hcaguid|rtguid|width|speed|extspeed|module)[a-z]{0,4}\s*([=+])\s*"
    r'("[^"]*"|\w*)(?:\((?:0x)?([0-9a-fA-F]{1,16})\))?'
)

_OPTION = re.compile(r"\b([wse])\s?=\s?(\w{1,20})")
_OPTION_OF_SETTING = {"width": "w", "speed": "s", "extspeed": "e"}
_KIND_OF_SETTING = {
    "switchguid": NodeKind.SWITCH,
    "caguid": NodeKind.HOST,
    "hcaguid": NodeKind.HOST,
    "rtguid": NodeKind.ROUTER,
}
_FIRST_GUIDS = {NodeKind.HOST: 0x100000, NodeKind.SWITCH: 0x200000, NodeKind.ROUTER: 0x300000}

# The options are PortInfo's bit masks of what is enabled. A link runs at the best of them.
_WIDTH_BITS = {1: 1, 2: 4, 4: 8, 8: 12, 16: 2}
_SPEED_BITS = {1: Speed.SDR, 2: Speed.DDR, 4: Speed.QDR}
_EXTENDED_BITS = {1: Speed.FDR, 2: Speed.EDR, 4: Speed.HDR, 8: Speed.NDR}
_MASK_RANGES = {"w": range(1, 32), "s": range(8), "e": range(16)}


@attrs.define
class Settings:
    """The state that `name=value` lines set for the records after them."""

    module: str = ""
    numbers: dict[str, int] = attrs.Factory(dict)
    masks: dict[str, int] = attrs.Factory(lambda: {"w": 2, "s": 1, "e": 0})
    _bases: dict[NodeKind, int] = attrs.Factory(_FIRST_GUIDS.copy)
    _next_guids: dict[NodeKind, int] = attrs.Factory(_FIRST_GUIDS.copy)
    _stated: NodeKind | None = None

    def apply(self, setting: re.Match[str], place: Place) -> None:
        name, sign, text, port_guid = setting.groups()
        if name == "module":
            self.module = text.strip('"')
            return
        value = c_integer(text)
        if value is None:
            raise InputError(f'{name} takes a number, not "{excerpt(text)}"', *place)
        if kind := _KIND_OF_SETTING.get(name):
            if sign == "=":
                self._bases[kind], value = value, 0
            self._next_guids[kind], self._stated = self._bases[kind] + value, kind
            if port_guid and kind is NodeKind.SWITCH:
                self.numbers["portguid"] = int(port_guid, 16)
        elif option := _OPTION_OF_SETTING.get(name):
            self.masks[option] = _checked_mask(option, text, place)
        else:
            self.numbers[name] = value

    def take_guid(self, kind: NodeKind, port_count: int, guid_in_id: int | None) -> int:
        """The GUID just stated, else the one in the node's id, else the next in ibsim's sequence."""
        stated, self._stated = self._stated is kind, None
        guid = self._next_guids[kind] if stated or guid_in_id is None else guid_in_id
        self._next_guids[kind] = guid + (1 if kind is NodeKind.SWITCH else port_count + 1)
        return guid

    def qualified(self, node_id: str) -> str:
        """An id, or an alias with its `@`, as the whole file knows it."""
        if "@" in node_id:
            return self.module + node_id if node_id.startswith("@") else node_id
        return f"{self.module}#{node_id}" if self.module and "#" not in node_id else node_id

    def rate(self, options: str, place: Place) -> Rate:
        masks = self.masks | {name: _checked_mask(name, text, place) for name, text in _OPTION.findall(options)}
        speeds = [speed for bit, speed in _EXTENDED_BITS.items() if masks["e"] & bit]
        speeds += [speed for bit, speed in _SPEED_BITS.items() if masks["s"] & bit]
        width = max(width for bit, width in _WIDTH_BITS.items() if masks["w"] & bit)
        return Rate(width, max(speeds, default=Speed.QDR))


def _checked_mask(option: str, text: str, place: Place) -> int:
    mask, allowed = c_integer(text), _MASK_RANGES[option]
    if mask is None or mask not in allowed:
        raise InputError(f"{option}= takes a bit mask from {allowed[0]} to {allowed[-1]}, not {text}", *place)
    return mask

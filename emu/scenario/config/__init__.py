"""A site's opensm.conf: the real OpenSM runs with it, or else emu's manager stands in."""

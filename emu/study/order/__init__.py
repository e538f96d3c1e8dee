"""The order study: does the order in which a manager discovers the switches change its routing, and by how much?

`plan` chooses the runs, `measure` makes one, and `results` holds what came of them. `space` counts and lists the
possible orders, and `search` looks among them for the worst or the best.

An order is a sequence of indices into the switches of the study's fabric. The *plain* order of a setting is the one
that its first seed gives when nothing is forced.
"""

from emu.study.order.plan import study_order
from emu.study.order.results import OrderRow, OrderStudy, Runs, Setting

__all__ = ["OrderRow", "OrderStudy", "Runs", "Setting", "study_order"]

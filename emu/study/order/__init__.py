"""Does the order of replies change the routing, and by how much?"""

from emu.study.order.plan import study_order
from emu.study.order.results import OrderStudy
from emu.study.order.runs import OrderRow, Runs, Setting

__all__ = ["OrderRow", "OrderStudy", "Runs", "Setting", "study_order"]

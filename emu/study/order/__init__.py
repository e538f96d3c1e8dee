"""The order study: does the order in which a manager discovers the switches change its routing, and by how much?

`plan` chooses the runs, `measure` makes one, and `results` holds what came of them. `space` counts and lists the
possible orders, and `search` looks among them for the worst or the best.

- An *order* is a sequence of indices into the switches of the study's fabric.
- A *setting* is one combination of the options that the study varies, such as the engine and the SMP window.
- A run either lets its seed decide the order, or *forces* an order by holding replies back.
- The *plain* run of a setting is the run with the first seed and nothing forced. Other runs are compared with it.
- A *departure* is a switch that must be moved to turn an order into the plain run's.
- A `Race` is the model of which replies can overtake which (see `emu.scenario.orders.races`).
"""

from emu.study.order.plan import study_order
from emu.study.order.results import OrderRow, OrderStudy, Runs, Setting

__all__ = ["OrderRow", "OrderStudy", "Runs", "Setting", "study_order"]

"""The steps of a drain, with the settings and the procedure by which OpenSM loads them."""

from collections.abc import Callable, Sequence
from functools import partial

from emu.base.files import Chunks
from emu.base.text import printable
from emu.fabric.model import Fabric
from emu.fabric.tables import Tables
from emu.formats.run_folder import PROCEDURE_FILE, SETTINGS_FILE, STEPS_FOLDER
from emu.formats.tables.dumps import write_lfts

_LOADED = "/etc/opensm/drain-step.dump"

_SETTINGS = f"""\
# These lines go after the site's own opensm.conf, since the last line for a key counts.
# OpenSM reads most of them only when it starts.

# Without no_fallback, a step that cannot be read would have minhop reroute everything.
routing_engine file,no_fallback
lfts_file {_LOADED}
lid_matrix_dump_file (null)

# With the cache on, OpenSM keeps its old tables after a SIGHUP, and still logs SUBNET UP.
use_ucast_cache FALSE

# The restart must move no LID.
reassign_lids FALSE
"""

_PROCEDURE = """\
Draining {parts}

00.dump holds the tables before the drain, and {last}.dump those after it. Work in this folder,
on the machine of the master OpenSM. Power nothing off until the last step has passed its check.

1. Check that the switches hold 00.dump. If they do not, make the steps again with --tables held.txt.

     (set -x; dump_fts -a) > held.txt 2>&1
     emu compare ../fabric.net --tables 00.dump --tables held.txt

   The row of held.txt must show 0 under "Entries differ".

2. Stop every standby OpenSM, which would take over with its own routes. Then stop the master, and start it
   with settings.conf. A SIGHUP is not enough for these settings. Data keeps flowing meanwhile.

     cat /etc/opensm/opensm.conf settings.conf > /etc/opensm/drain.conf
     cp 00.dump {loaded}
     opensm -B -F /etc/opensm/drain.conf

   Give it the flags that it usually has, but for -R, -U, -M, -A and -r, which would override the settings.

3. Load these in turn: {later}

     cp STEP.dump {loaded}.new
     mv {loaded}.new {loaded}
     kill -HUP PID_OF_OPENSM

   After each, wait for a new "file tables configured on all switches" in OpenSM's log, and repeat the
   check of point 1 with that step's file.

4. No path between hosts now crosses the drained parts. Multicast trees still may, until OpenSM sees them go.

5. Keep these settings while the parts are away. OpenSM then routes around no other fault, and reaches no new
   host. When the parts are back, load the steps in reverse, restart OpenSM with the site's own opensm.conf,
   and start the standbys.
"""

_STATIC_ONLY = """\

The switches route adaptively, and the file engine cannot load port groups. So these steps move only the static ports,
and drain nothing while a switch still adapts. Turn adaptive routing off before point 1 (ar_mode 0), see in ibdiagnet's
AR_INFO that it is off, and expect the bandwidth of fixed paths until the parts are back.
"""


def step_files(
    fabric: Fabric, steps: Sequence[Tables], parts: Sequence[str], flaw: str | None
) -> dict[str, Callable[[], Chunks]]:
    """Each file's name and its writer. With a `flaw`, the procedure says only not to load the steps, and why."""
    numbers = [f"{number:02}" for number in range(len(steps))]
    files: dict[str, Callable[[], Chunks]] = {
        f"{STEPS_FOLDER}/{number}.dump": partial(write_lfts, fabric, tables)
        for number, tables in zip(numbers, steps, strict=True)
    }
    if flaw is not None:
        return files | {PROCEDURE_FILE: lambda: [f"Do not load these steps into OpenSM: {flaw}.\n"]}
    later = ", ".join(f"{number}.dump" for number in numbers[1:]) or "none, as no route changes"
    procedure = _PROCEDURE.format(parts=printable(", ".join(parts)), last=numbers[-1], later=later, loaded=_LOADED)
    settings = _SETTINGS
    if any(step.groups for step in steps):
        procedure = procedure.replace("\n", "\n" + _STATIC_ONLY, 1)
        settings += "\n# The file engine loads no port groups, so the switches must keep to their static ports.\n"
        settings += "ar_mode 0\n"
    return files | {SETTINGS_FILE: lambda: [settings], PROCEDURE_FILE: lambda: [procedure]}

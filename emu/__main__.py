"""The process of the `emu` command, and of `python -m emu`."""

import gc
import os
import sys

_OBJECTS_BETWEEN_COLLECTIONS = 1_000_000
_EXIT_INTERRUPTED = 130


def main() -> None:
    # emu does no linear algebra, and starting a thread pool for it takes longer than a small run.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # A fabric is millions of long-lived objects; at its usual rate the collector would walk them again and again.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS, 4, 4)
    try:
        from emu.cli.main import execute  # noqa: PLC0415 - a Ctrl-C during the import is caught too

        status = execute()
    except KeyboardInterrupt:
        sys.stderr.write("emu: interrupted\n")
        status = _EXIT_INTERRUPTED
    gc.freeze()  # nor need it walk them at exit
    sys.exit(status)


if __name__ == "__main__":
    main()

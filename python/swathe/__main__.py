"""The `swathe` command. Private workers and training processes start here too."""

import os
import signal
import sys

from swathe._swathe import run_command


def main() -> None:
    """Runs the command with this process's arguments, and exits."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    # The command's threads may still be running, and Python has nothing to clean up.
    os._exit(run_command(["swathe", *sys.argv[1:]]))


if __name__ == "__main__":
    main()

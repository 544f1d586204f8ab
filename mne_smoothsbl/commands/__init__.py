"""The ``mne-smoothsbl`` command."""

import argparse
import signal
import sys
import threading
from collections.abc import Sequence
from importlib import import_module

from mne_smoothsbl._utils.version import __version__

# Each has a module _<name>.py, with add_arguments(parser) and run(args).
COMMANDS = {
    "demo": "Localize and plot simulated sources, with no download.",
    "fit": "Fit averages or epochs, and write the inverse, estimates and tables.",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a subcommand, and return the exit status."""
    argv = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="mne-smoothsbl", description="Sparse MEG/EEG source localization."
    )
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        if argv[:1] == [name]:  # import only the requested subcommand
            command = import_module(f"{__name__}._{name}")
            command.add_arguments(subparser)
    args = parser.parse_args(argv)
    # A scheduler's SIGTERM gets the same cleanup as Ctrl-C.
    if is_main_thread := threading.current_thread() is threading.main_thread():
        previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        command.run(args)
    except KeyboardInterrupt:
        print(f"{parser.prog} {args.command}: interrupted", file=sys.stderr)
        return 128 + signal.SIGINT
    except (OSError, ValueError) as error:
        message = " ".join(str(error).splitlines())
        print(f"{parser.prog} {args.command}: error: {message}", file=sys.stderr)
        return 1
    finally:
        if is_main_thread:
            signal.signal(signal.SIGTERM, previous_handler)
    return 0

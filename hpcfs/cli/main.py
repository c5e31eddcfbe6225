"""The entry point: dispatches a command, and converts its errors into one message and an exit code."""

import gc
import logging
import os
import signal
import sys
from pkgutil import resolve_name
from typing import NoReturn

from hpcfs.cli import streams
from hpcfs.errors import EXIT_BAD_INPUT, EXIT_FAILURE, EXIT_SUCCESS, InputError, JobFailedError
from hpcfs.parallel.joining import limit_library_threads, wait_for_root_output
from hpcfs.parallel.launchers import detect_launch
from hpcfs.workflow.execution.stopping import StopController

JOB_COMMANDS = ("demo", "run", "resume")
HANDLERS = {"status": "print_status", "report": "write_report", "predict": "predict_samples"}
HANDLERS |= {
    "inspect": "inspect_dataset",
    "doctor": "run_checks",
    "export": "export_model",
    "calibrate": "calibrate_to_lab",
}
"""The handler function name by command. Each is in the module named after its command, imported on demand."""


class _LogFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        erase_progress_bar = "\r\033[K" if sys.stderr.isatty() else ""
        return erase_progress_bar + prefix + record.getMessage()


def _dispatch_command(arguments: list[str], stop: StopController, is_root: bool) -> int:
    from hpcfs.cli.arguments import parse_arguments

    try:
        command, options = parse_arguments(arguments, is_root)
    except SystemExit:  # the help or the version was printed
        return EXIT_SUCCESS
    if command in JOB_COMMANDS:
        return resolve_name("hpcfs.cli.run:run_job")(command, options, stop)
    if is_root or command == "doctor":
        return resolve_name(f"hpcfs.cli.{command}:{HANDLERS[command]}")(options) or EXIT_SUCCESS
    return EXIT_SUCCESS


def main() -> NoReturn:
    arguments, stop = sys.argv[1:] or ["demo"], StopController()
    gc.set_threshold(100_000)  # imports make many objects and no garbage
    streams.open_standard_streams(is_stdout_log=arguments[0] in JOB_COMMANDS)
    if arguments[0] in JOB_COMMANDS:
        stop.install_handlers()
    limit_library_threads()
    handler, log = logging.StreamHandler(), logging.getLogger("hpcfs")
    handler.setFormatter(_LogFormatter())
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    is_root = not (launch := detect_launch()) or launch.rank == 0
    try:
        code = _dispatch_command(arguments, stop, is_root)
        sys.stdout.flush()
    except BrokenPipeError:
        os._exit(128 + signal.SIGPIPE)
    except (InputError, JobFailedError, OSError) as error:
        code = EXIT_BAD_INPUT if isinstance(error, InputError) else EXIT_FAILURE
        if isinstance(error, OSError) and error.filename:
            error = JobFailedError(f"{error.filename}: {error.strerror}. Earlier checkpoints are whole.")
        if is_root:
            print(f"hpcfs: error: {error}", file=sys.stderr, flush=True)
        else:
            wait_for_root_output()
    except KeyboardInterrupt:
        code = 128 + signal.SIGINT
    stop.ignore_signals()
    streams.discard_unwritten_output()
    gc.freeze()  # otherwise the final garbage collection takes about 0.25 s
    sys.exit(code)

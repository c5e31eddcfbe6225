"""The `hpcfs run`, `resume` and `demo` commands."""

import logging
import shlex

from hpcfs import errors
from hpcfs.options import OptionValues, format_flag
from hpcfs.parallel.joining import connect_world, exit_world
from hpcfs.selection.registry import CSO, DEFAULT_METHOD
from hpcfs.workflow.assembly import create_job, load_job
from hpcfs.workflow.execution.stopping import StopController
from hpcfs.workflow.job import Job
from hpcfs.workflow.settings import parse_duration

log = logging.getLogger("hpcfs")
DEMO_OPTIONS = {"method": [DEFAULT_METHOD.name, CSO.name], "runs": 5, "out": "hpcfs-demo"}


def _build_job(command: str, flags: OptionValues) -> Job:
    flags = dict(flags)
    inputs = flags.pop("inputs", [])
    try:
        if command == "resume":
            return load_job(flags.pop("directory"), inputs, flags)
        return create_job(["builtin:demo"], DEMO_OPTIONS | flags) if command == "demo" else create_job(inputs, flags)
    except errors.UnknownSettingError as error:
        name, known = error.args
        if name not in flags:
            raise
        raise errors.build_unknown_error("flag", format_flag(name), map(format_flag, known)) from None


def run_job(command: str, flags: OptionValues, stop: StopController) -> int:
    dry_run, world = flags.pop("dry_run", False), connect_world()

    def force_exit() -> None:
        if world.rank == 0:
            log.info("Stopped in the middle of a long step; the last checkpoints stand. Repeat the command to go on.")
        exit_world(world, errors.EXIT_STOPPED)

    stop.force_exit = force_exit
    with world.workers.propagate_errors():
        job = world.workers.run_on_root(lambda: _build_job(command, flags))
        stop.deadline = stop.started + parse_duration(job.study.wall_time)
        world.set_thread_count(job.study.threads)
        from hpcfs.report.outputs import run_and_report
        from hpcfs.workflow.execution.launch import Launch
    launch = Launch(world, job, stop, {})
    if dry_run:
        from hpcfs.workflow.execution.estimate import format_dry_run_report

        with world.workers.propagate_errors():
            world.workers.run_on_root(lambda: print(format_dry_run_report(launch)))
        return errors.EXIT_SUCCESS
    results, failures = run_and_report(launch)
    if results:
        from hpcfs.report.text import format_closing_summary

        if launch.finished:
            print(format_closing_summary(results, launch.directory.path), flush=True)
        _log_failures(failures)
        if not launch.finished:
            log.info("Saved and stopped. To go on: hpcfs resume %s", shlex.quote(str(launch.directory.path)))
    return errors.EXIT_STOPPED if not launch.finished else errors.EXIT_FAILURE if failures else errors.EXIT_SUCCESS


def _log_failures(failures: dict[str, str]) -> None:
    for message in dict.fromkeys(failures.values()):
        keys = [key for key in failures if failures[key] == message]
        names = errors.format_names(keys, 3)
        log.error("%d of the runs failed (%s), and a resume tries them again: %s", len(keys), names, message)

"""Executes a new or resumed job: loads its data, runs the pending tasks and writes results.h5."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from importlib.metadata import version
from platform import python_version

import msgspec

import hpcfs
from hpcfs.data.dataset import Dataset
from hpcfs.errors import InputError
from hpcfs.parallel.groups import WorkerGroup
from hpcfs.parallel.world import World
from hpcfs.stage import Record
from hpcfs.storage import files
from hpcfs.storage.checkpoint_store import get_data_key
from hpcfs.storage.output_directory import OutputDirectory
from hpcfs.workflow import migrations
from hpcfs.workflow.dataset_summary import DatasetSummary
from hpcfs.workflow.execution.job_data import JobData, share_data
from hpcfs.workflow.execution.runner import Runner, iter_tasks
from hpcfs.workflow.execution.stopping import StopController
from hpcfs.workflow.execution.tasks import TaskSpec
from hpcfs.workflow.job import Job, load_entry_method
from hpcfs.workflow.manifest import DataEntry, Manifest, MethodEntry

log = logging.getLogger("hpcfs")


class Launch:
    """One execution of a job. All ranks call its methods; only rank 0 reads data and assembles results."""

    def __init__(self, world: World, requested: Job, stop: StopController, in_memory: Mapping[str, Dataset]) -> None:
        self.world, self.requested, self.stop, self.in_memory = world, requested, stop, in_memory
        self.job = requested
        """The requested job, merged with the one that the directory holds."""
        self.directory = OutputDirectory(str(requested.study.out))
        self.datasets: list[JobData] = []
        self.summaries: list[DatasetSummary] = []
        self.records: dict[str, Record] = {}
        self.finished = False

    def _load_stored_manifest(self) -> Manifest | None:
        record = self.directory.load_manifest()
        return migrations.load_manifest(record) if record else None

    def load_inputs(self, workers: WorkerGroup) -> None:
        """Read and validate the job's data, without changing the directory. `workers` check large files."""
        from hpcfs.workflow.execution.intake import load_job_data

        self.directory.check_usable()
        stored = self._load_stored_manifest()
        self.job = self.requested.merge_with_stored(stored)
        rules = migrations.get_reading_rules(self.job)
        self.datasets, self.summaries = load_job_data(self.job, self.in_memory, stored, workers)
        self._merge_with_directory()
        if rules != migrations.get_reading_rules(self.job):  # its outdated methods are restarted
            self.datasets, self.summaries = load_job_data(self.job, self.in_memory, stored, workers)
            self._merge_with_directory()

    def _merge_with_directory(self) -> None:
        stored = self._load_stored_manifest()
        self.job = self.requested.merge_with_stored(stored)
        if stored:
            self._check_same_data(stored.datasets)
            self._check_revisions()
        versions = {"hpcfs": hpcfs.__version__, "python": python_version()}
        versions |= {name: version(name) for name in ("numpy", "scipy", "numba", "scikit-learn", "h5py")}
        entries = [DataEntry(summary.name, summary.runs, summary.fingerprint) for summary in self.summaries]
        self.manifest = Manifest(self.job.to_options(), list(self.job.methods.values()), entries, versions)

    def _check_same_data(self, entries: list[DataEntry]) -> None:
        """Raise InputError unless the data is that of `entries`. A file that was only renamed keeps its old name."""
        prefix = f"{self.directory.path} holds a job on"
        if len(entries) != len(self.summaries):
            raise InputError(f"{prefix} {len(entries)} data sets, not {len(self.summaries)}; choose another --out")
        for entry, summary in zip(entries, self.summaries):
            old, new = entry.fingerprint, summary.fingerprint
            if parts := ", ".join(part for part in old | new if old.get(part) != new.get(part)):
                differences = f"{summary.name} differs from {entry.name} as it was in its {parts}"
                raise InputError(f"{prefix} other data: {differences}; choose another --out")
        self.summaries = [replace(summary, name=entry.name) for entry, summary in zip(entries, self.summaries)]

    def _is_outdated(self, entry: MethodEntry) -> bool:
        has_outdated_model = migrations.has_outdated_model(entry, self.summaries, self.job.study.permutations)
        return has_outdated_model or load_entry_method(entry).revision != entry.revision

    def _check_revisions(self) -> None:
        """Restart each outdated method that has no finished run. Raise InputError if another has runs left."""
        outdated = [name for name in self.job.active if self._is_outdated(self.job.methods[name])]
        finished = self.directory.load_records(with_arrays=False) if outdated else {}
        for name in outdated:
            if not any(key.endswith(f"/{name}") for key in finished):
                self.job = replace(self.job, methods=self.job.methods | {name: self.requested.methods[name]})
            elif any(f"{task.key}/{name}" not in finished for task in iter_tasks(self.job, self.datasets)):
                others = ",".join(other for other in self.job.active if other not in outdated)
                old, new = self.job.methods[name].revision, self.requested.methods[name].revision
                cause = f"are of revision {old}, and it is now {new}"
                if old == new:
                    cause = "were made with an earlier alignment of batches or calibration of models"
                advice = f", and go on here with --method {others}" if others else ""
                problem = f"the runs of {name} in {self.directory.path} {cause}. They stay readable by `hpcfs report`"
                raise InputError(f"{problem}, but are not mixed with new ones: run {name} with another --out{advice}")

    def log_datasets(self) -> None:
        for summary in self.summaries:
            log.info("%s", summary.description)
            for warning in summary.warnings:
                log.warning("%s", warning)

    def get_pending_tasks(self) -> list[TaskSpec]:
        tasks = (
            task._replace(methods=tuple(name for name in task.methods if f"{task.key}/{name}" not in self.records))
            for task in iter_tasks(self.job, self.datasets)
        )
        return [task for task in tasks if task.methods]

    def _open_directory(self) -> tuple[Job, list[TaskSpec]]:
        """Lock the directory and write the manifest. Return the merged job and its pending tasks."""
        directory, checkpoints = self.directory, self.directory.checkpoints
        directory.lock()
        self._merge_with_directory()  # again: another job may have run while the data was read
        stored, manifest = self._load_stored_manifest(), self.manifest.to_record()
        if stored and stored.versions != self.manifest.versions:
            log.warning("This job began under other versions, so its results may differ from an unbroken run's.")
        self.log_datasets()
        directory.remove_partial_files()
        for _ in range(1 if stored else 2):  # the second write creates the backup
            files.write_atomically(checkpoints.manifest_path, files.encode_file(manifest), keep_backup=True)
        self.records = directory.load_records() if stored else {}
        directory.replace_damaged_results(manifest, self.records)
        for index, summary in enumerate(self.summaries):
            record = self.records[get_data_key(index)] = summary.to_record()
            files.write_atomically(checkpoints.get_path(get_data_key(index)), files.encode_file(record))
        tasks = self.get_pending_tasks()
        run_count = sum(len(task.methods) for task in tasks)
        work = f"{run_count:,} {'run' if run_count == 1 else 'runs'} to do on {self.world.format_workers()}"
        action = "Resuming" if stored else "Writing to"
        log.info("%s %s: %s.", action, directory.path, work if tasks else "no runs are left")
        return self.job, tasks

    def run(self, write_outputs: Callable[[], None]) -> dict[str, str]:
        """Execute the pending runs, call `write_outputs` on all ranks, and return the messages of failed runs."""
        workers, queue = self.world.workers, self.directory.queue
        try:
            with workers.propagate_errors():
                self.world.run_with_helpers(self.load_inputs)
                self.job, tasks = workers.run_on_root(self._open_directory)
                self.stop.broadcast_request, self.stop.poll_request = queue.request_stop, queue.is_stop_requested
                datasets = share_data(self.world, self.datasets) if tasks else []
            runner = Runner(self.world, self.job, datasets, self.directory, self.stop, tasks)
            if tasks:
                runner.run()
            if runner.fatal_error:
                raise runner.fatal_error
            with workers.propagate_errors():
                self.finished = workers.run_on_root(lambda: self._write_results(runner.failures))
                write_outputs()
        finally:
            self.directory.unlock()
        return runner.failures

    def _write_results(self, failures: dict[str, str]) -> bool:
        """Write results.h5, and return True if every run has either finished or failed."""
        self.records = self.directory.load_records(self.records)
        self.manifest = msgspec.structs.replace(self.manifest, failed=dict(sorted(failures.items())))
        files.write_atomically(self.directory.results.path, files.encode_file(self.manifest.to_record(), self.records))
        return all(f"{task.key}/{name}" in failures for task in self.get_pending_tasks() for name in task.methods)

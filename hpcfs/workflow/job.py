"""A job: the data to read, the methods to run, and their evaluation design."""

from collections.abc import Iterable
from copy import replace
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec.structs import asdict

from hpcfs.errors import InputError, UnknownSettingError
from hpcfs.options import OptionValues, parse_known_options, parse_options
from hpcfs.readers.options import ReadOptions
from hpcfs.selection.method import SHARED_SETTINGS, Method
from hpcfs.selection.parameters import MethodSettings
from hpcfs.selection.registry import METHODS, check_effect
from hpcfs.workflow.manifest import FinalClassifier, Manifest, MethodEntry
from hpcfs.workflow.paths import DATA_PATHS, parse_method_names, resolve_paths
from hpcfs.workflow.settings import COUNT_TRANSFORMS, DEFAULT_RUNS, MAX_RUNS, SECTIONS, StudySettings, parse_duration

GENOTYPE_COMPONENTS = 10
"""The customary number of principal components in association studies."""
CHANGEABLE_ON_RESUME = {
    *("data", "data_dir", "out", "method", "runs", "test", "test_labels", "positive", "permutations"),
    *("checkpoint_every", "wall_time", "threads", "report", "measurable"),
    *ReadOptions.__struct_fields__,  # the data is compared by its fingerprint
}


@dataclass(frozen=True)
class DataSource:
    """The specification of one input data set of a job."""

    path: str
    reading: ReadOptions
    name: str | None = None
    test: str | None = None
    test_labels: str | None = None
    transform: str | None = None
    """The transform of this file alone, before it is merged."""


def load_entry_method(entry: MethodEntry) -> Method:
    """Return the current revision of the entry's method."""
    return load_method(entry.source, entry.own_settings)[0]


def load_method(source: str, options: OptionValues, entries: Iterable[MethodEntry] = ()) -> tuple[Method, OptionValues]:
    """Return the method `source` and its plug-in settings: from `options`, or else from its entry in `entries`."""
    if source in METHODS:
        return METHODS[source], {}
    from hpcfs.selection.plugins import Plugin  # loads NumPy, and the user's code

    plugin = Plugin.load(source)
    stored = next((entry.own_settings for entry in entries if entry.name == plugin.name), {})
    settings = plugin.parse_settings(stored | options)
    return plugin.to_method(settings), msgspec.json.decode(msgspec.json.encode(settings))


@dataclass(frozen=True)
class Job:
    study: StudySettings
    reading: ReadOptions
    settings: MethodSettings
    methods: dict[str, MethodEntry]
    """All methods of the output directory, by name."""
    active: tuple[str, ...]
    """The names of the methods that this launch runs."""

    @classmethod
    def from_options(cls, options: OptionValues, resumed: Manifest | None = None) -> Job:
        """Return a validated job from flat `options`, which override the settings of `resumed`."""
        values, entries = (resumed.settings | options, resumed.methods) if resumed else (options, [])
        study, settings = parse_known_options(StudySettings, values), parse_known_options(MethodSettings, values)
        sources = {entry.name.lower(): entry.source for entry in entries}
        methods: dict[str, MethodEntry] = {}
        for source in (sources.get(name, name) for name in parse_method_names(study.method)):
            method, plugin_settings = load_method(source, options, entries)
            if method.name in methods:
                raise InputError(f"two searches are called {method.name}; rename one")
            final = FinalClassifier.from_settings(study, settings, method.defaults, "classifier" in method.uses)
            methods[method.name] = MethodEntry.from_method(method, source, plugin_settings, final)
        known = [name for section in SECTIONS.values() for name in section.__struct_fields__]
        known += [name for entry in methods.values() for name in entry.own_settings]
        if unknown := values.keys() - set(known):
            raise UnknownSettingError(min(unknown), known)
        job = cls(study, parse_known_options(ReadOptions, values), settings, methods, tuple(methods))
        job._validate_design()
        return job

    @classmethod
    def from_manifest(cls, manifest: Manifest) -> Job:
        """Return the job of `manifest`, without loading its methods."""
        values, methods = manifest.settings, {entry.name: entry for entry in manifest.methods}
        study, reading = parse_known_options(StudySettings, values), parse_known_options(ReadOptions, values)
        return cls(study, reading, parse_known_options(MethodSettings, values), methods, tuple(methods))

    def _validate_design(self) -> None:
        study = self.study
        if not (study.data and self.methods):
            raise InputError(f"the job names no {'method' if study.data else 'data'}")
        run_count = len(study.data) * len(self.methods) * (study.runs or DEFAULT_RUNS) * (1 + study.permutations)
        if run_count > MAX_RUNS:
            raise InputError(f"the job asks for {run_count:,} runs; the limit is {MAX_RUNS:,}")
        if study.permutations and study.runs == 0:
            raise InputError("a permutation test needs held-out runs")
        if study.merge and len(study.data) < 2:
            raise InputError("setting merge needs several data files")
        if study.merge and any(isinstance(entry, dict) and "test" in entry for entry in study.data):
            raise InputError("merged cohorts have one test set; set test for the job, and not for a file")
        if study.values and study.transform != "none":
            raise InputError("setting values has no effect with a transform, which takes linear values")
        if study.min_count not in (0, StudySettings().min_count) and study.transform not in COUNT_TRANSFORMS:
            raise InputError(f"setting min_count has no effect on transform {study.transform}")
        parse_duration(study.wall_time)

    def merge_with_stored(self, manifest: Manifest | None) -> Job:
        """Return this job merged with that of `manifest`, if any. Raise InputError for a setting without effect."""
        stored = Job.from_manifest(manifest) if manifest else None
        job = self._merge_settings(stored) if stored else self
        used_settings = {name: set(entry.uses) for name, entry in job.methods.items()}
        check_effect(used_settings, job.settings, stored.settings if stored else None)
        if not stored and self.study.test_share != StudySettings().test_share and self.study.split != "holdout":
            raise InputError(f"setting test_share has no effect on split {self.study.split}; add --split holdout")
        if not stored and any(source.test_labels and not source.test for source in self.get_sources()):
            raise InputError("setting test_labels has no effect without test")
        return job

    def _merge_settings(self, stored: Job) -> Job:
        """Add the methods of `stored`, and the settings that only they read. Raise InputError on a conflict."""
        used_before = SHARED_SETTINGS.union(*(entry.uses for entry in stored.methods.values()))
        used_now = SHARED_SETTINGS.union(*(entry.uses for entry in self.methods.values()))
        old, new, defaults = map(asdict, (stored.settings, self.settings, MethodSettings()))
        # `impute` and `align` are inherited too, since the stored job may predate their current defaults.
        inherited = {name: old[name] for name in old.keys() - (used_now - {"impute"}) if new[name] == defaults[name]}
        align = stored.study.align if self.study.align == StudySettings().align else self.study.align
        job = replace(self, study=replace(self.study, align=align), settings=replace(self.settings, **inherited))
        changeable = CHANGEABLE_ON_RESUME | (old.keys() - used_before)
        if stored.study.sensitivity:
            changeable.discard("positive")
        changes = _format_changes(stored.to_options(), job.to_options(), changeable)
        methods = dict(stored.methods)
        for name, entry in self.methods.items():
            methods[name] = replace(methods.get(name, entry), source=entry.source)
            if methods[name].revision == entry.revision:
                changes += _format_changes(methods[name].own_settings, entry.own_settings, set())
        if details := "; ".join(changes):
            raise InputError(f"{self.study.out} holds a job with other settings ({details}); choose another --out")
        return replace(job, methods=methods)

    def adapt_to_data(self, has_genotypes: bool) -> Job:
        """Return the job with the defaults for genotypes, if the data has those: allele counts, and components."""
        if not has_genotypes:
            return self
        scale, impute, components = self.settings.scale or "standard", self.settings.impute, self.settings.components
        settings = replace(self.settings, scale=scale, impute="mean" if impute == "auto" else impute)
        settings = replace(settings, components=GENOTYPE_COMPONENTS if components is None else components)
        methods = {
            name: replace(entry, final=replace(entry.final, scale=scale)) for name, entry in self.methods.items()
        }
        return replace(self, settings=settings, methods=methods)

    def to_options(self) -> OptionValues:
        """Return every setting, as after a JSON round trip."""
        values: OptionValues = {}
        for part in (self.study, self.reading, self.settings):
            values |= msgspec.json.decode(msgspec.json.encode(part))
        return values | {"method": [entry.source for entry in self.methods.values()]}

    def get_sources(self) -> list[DataSource]:
        """Return the data sources. An entry that is a TOML table overrides the job's read options."""
        sources = []
        for entry in self.study.data:
            values = {"test": self.study.test, "test_labels": self.study.test_labels, "name": None}
            values |= asdict(self.reading) | ({"path": entry} if isinstance(entry, str) else entry)
            if "path" not in values:
                raise InputError("each [[data]] table of a job file needs a path")
            values = resolve_paths(values, DATA_PATHS, Path(self.study.data_dir or "."))
            path, name, test, labels = (values.pop(key) for key in ("path", "name", "test", "test_labels"))
            transform = str(values.pop("transform")) if self.study.merge and "transform" in values else None
            reading = parse_options(ReadOptions, values)
            sources.append(DataSource(str(path), reading, name and str(name), test, labels, transform))
        return sources


def _format_changes(before: OptionValues, now: OptionValues, ignored: set[str]) -> list[str]:
    changed = [name for name in now if name not in ignored and now[name] != before.get(name)]
    return [f"{name} was {before.get(name)!r} and is now {now[name]!r}" for name in changed]

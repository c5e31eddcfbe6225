"""The result of one method on one split, and its stored record."""

import json
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from hpcfs.evaluation.validation import ValidationResult
from hpcfs.matrix import blocks
from hpcfs.models.model import Model
from hpcfs.models.schema import deserialize_model, serialize_model
from hpcfs.preprocessing.alignment import Shift
from hpcfs.selection.result import CorrelatedProxies, FeatureWeights, SelectionResult
from hpcfs.stage import Record

MAX_STORED_VALUES = 1 << 25
"""The maximum number of stored panel training values. `hpcfs predict` cannot use a larger panel."""
MAX_MODEL_PARAMETERS = 1 << 18
"""The maximum parameter count of a stored model. `hpcfs predict` refits a larger one from the panel's values."""
NO_PANEL = SelectionResult(np.zeros(0, np.int64))


class EffectSizes(NamedTuple):
    correlations: np.ndarray
    """Signed partial correlations with the target's responses."""
    outputs: np.ndarray
    """The response that gives each its sign."""


class SizedModel(NamedTuple):
    columns: np.ndarray
    model: Model


def _encode_json(values: object) -> np.ndarray:
    return np.frombuffer(json.dumps(values).encode(), np.uint8)


@dataclass(frozen=True)
class RunResult:
    selection: SelectionResult = NO_PANEL
    """The selection result; NO_PANEL for runs on permuted labels."""
    validation: ValidationResult | None = None
    revision: str = "1"
    seconds: float = 0.0
    fold_score: dict[str, float | None] = field(default_factory=dict)
    """The score on this run's held-out rows, keyed by metric name."""
    predicted_by_size: dict[int, np.ndarray] = field(default_factory=dict)
    fold_scores_by_size: dict[int, float] = field(default_factory=dict)
    """The fold score by panel size, which format version 1 stores instead of `predicted_by_size`."""
    proxies: CorrelatedProxies | None = None
    panel_values: blocks.Block | None = None
    """The final panel's training values, as they were read."""
    model: Model | None = None
    shifts: list[Shift] = field(default_factory=list)
    """The distribution shifts from the training rows to the test rows, if those are another cohort."""
    q_values: FeatureWeights | None = None
    """The q-values of the final panel and of all significant features, in ascending column order."""
    leads: np.ndarray | None = None
    """For genotypes: the lead variant of the locus of each column of `q_values`."""
    component_r2: float | None = None
    """The fraction of the outcome's variance that the principal components explain, if the selection had any."""
    effects: EffectSizes | None = None
    """The effect size of each column of `q_values`."""
    smaller_models: dict[int, SizedModel] = field(default_factory=dict)
    """The final fit's models of the other sizes on the front."""

    def to_record(self) -> Record:
        record: Record = {"revision": self.revision, "seconds": self.seconds, **self.fold_score}
        if self.selection is not NO_PANEL:
            record |= self.selection.to_record()
        if self.validation:
            record |= self.validation.to_record()
        if self.predicted_by_size:
            record["sizes"] = list(self.predicted_by_size)
            record["predicted_by_size"] = np.array(list(self.predicted_by_size.values()))
        if self.proxies:
            record |= {"stand_ins": self.proxies.columns, "stand_in_correlations": self.proxies.correlations}
        if self.panel_values is not None and blocks.get_stored_values(self.panel_values).size <= MAX_STORED_VALUES:
            record |= {f"panel_{name}": array for name, array in blocks.to_arrays(self.panel_values).items()}
        if self.model and len(self.selection.columns) and self.model.count_parameters() <= MAX_MODEL_PARAMETERS:
            record["model"] = _encode_json(serialize_model(self.model))
        if self.q_values:
            record |= {"q_columns": self.q_values.columns, "q_values": self.q_values.values}
        optional = {"leads": self.leads, "component_r2": self.component_r2}
        record |= {name: value for name, value in optional.items() if value is not None}
        if self.effects:
            record |= {"effect_sizes": self.effects.correlations, "effect_outputs": self.effects.outputs}
        models = [
            (size, *entry)
            for size, entry in self.smaller_models.items()
            if entry.model.count_parameters() <= MAX_MODEL_PARAMETERS
        ]
        if models:
            record["smaller_models"] = _encode_json(
                [(size, columns.tolist(), serialize_model(model)) for size, columns, model in models]
            )
        for name in Shift._fields if self.shifts else ():
            record[f"shift_{name}"] = np.array([getattr(shift, name) for shift in self.shifts])
        return record

    @classmethod
    def from_record(cls, record: Record, score_name: str) -> RunResult:
        panel = {name.removeprefix("panel_"): record[name] for name in record if name.startswith("panel_")}
        shifts = zip(*(record.get(f"shift_{name}", []) for name in Shift._fields))
        model = json.loads(record["model"].tobytes()) if "model" in record else None
        smaller = json.loads(record["smaller_models"].tobytes()) if "smaller_models" in record else []
        return cls(
            SelectionResult.from_record(record) if "columns" in record else NO_PANEL,
            ValidationResult.from_record(record) if "rows" in record else None,
            record["revision"],
            record["seconds"],
            {score_name: record[score_name]} if score_name in record else {},
            dict(zip(record.get("sizes", []), record.get("predicted_by_size", []))),
            {int(size): score for size, score in record.get("held_out_by_size", {}).items()},
            CorrelatedProxies(record["stand_ins"], record["stand_in_correlations"]) if "stand_ins" in record else None,
            blocks.from_arrays(panel) if panel else None,
            deserialize_model(model, len(record["columns"])) if model else None,
            [Shift(*(part.item() if part.ndim == 0 else part for part in parts)) for parts in shifts],
            FeatureWeights(record["q_columns"], record["q_values"]) if "q_values" in record else None,
            record.get("leads"),
            record.get("component_r2"),
            EffectSizes(record["effect_sizes"], record["effect_outputs"]) if "effect_sizes" in record else None,
            {
                size: SizedModel(np.array(columns), deserialize_model(values, len(columns)))
                for size, columns, values in smaller
            },
        )

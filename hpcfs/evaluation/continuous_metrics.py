"""Metrics of held-out continuous values."""

from typing import ClassVar

import numpy as np

from hpcfs.evaluation.intervals import Interval, compute_clustered_variance, compute_reuse_inflation, get_t_quantile
from hpcfs.evaluation.metrics import Metrics, MetricValues
from hpcfs.plots import Line, LinePlot, Plot, create_diagonal

MIN_RUN_SIZE = 5
"""The minimum test size for a per-run R². With fewer samples, the noise in their variance dominates it."""
MAX_POINTS = 2000
MEAN_ERROR = 2.0
"""The standard error of a constant prediction's R², due to the estimated mean, times the sample count."""
MAX_LOG_HALF_WIDTH = 20.0
"""The maximum interval half-width on the log scale. It keeps the interval finite for two or three samples."""


def compute_regression_metrics(y_true: np.ndarray, predicted: np.ndarray) -> MetricValues:
    errors, varies = predicted - y_true, np.ptp(y_true) > 0
    mse, mae = np.square(errors).mean(), float(np.abs(errors).mean())
    r2 = float(1 - mse / y_true.var()) if varies else None
    correlation = float(np.corrcoef(y_true, predicted)[0, 1]) if varies and np.ptp(predicted) else None
    return {"r2": r2, "rmse": float(np.sqrt(mse)), "mae": mae, "correlation": correlation}


class RegressionMetrics(Metrics):
    names = ("r2", "rmse", "mae", "correlation")
    score_title = "R²"
    headline_titles: ClassVar = {"r2": "R²", "rmse": "RMSE", "mae": "MAE", "correlation": "Correlation"}
    gain_reuse_weight = 1.0
    chance = 0.0

    @staticmethod
    def format_score(value: float, metric: str = "") -> str:
        return f"{value:.1%}" if metric in ("", "r2", "search_score") else f"{value:.3g}"

    def compute_metrics(self) -> MetricValues:
        return compute_regression_metrics(self.y_true, self.predictions.predicted)

    def compute_run_metrics(self) -> list[MetricValues]:
        return [compute_regression_metrics(run.y_true, run.predictions.predicted) for run in self.runs]

    @property
    def score(self) -> float | None:
        return self.compute_metrics()["r2"]

    @property
    def has_run_scores(self) -> bool:
        return all(len(run.rows) >= MIN_RUN_SIZE and np.ptp(run.y_true) for run in self.runs)

    @property
    def _squared_errors(self) -> np.ndarray:
        return np.square(self.predictions.predicted - self.y_true)

    def compute_run_scores(self) -> np.ndarray:
        if self.has_run_scores:
            return np.array([run["r2"] for run in self.compute_run_metrics()])
        mean_errors = np.bincount(self.run_indices, self._squared_errors) / np.bincount(self.run_indices)
        return 1 - mean_errors / self.y_true.var()

    @property
    def influences(self) -> np.ndarray:
        errors, deviations = self._squared_errors, np.square(self.y_true - self.y_true.mean())
        return (deviations * errors.sum() / deviations.sum() - errors) / deviations.sum()

    @property
    def score_resolution(self) -> float:
        return float(self._squared_errors.mean() / self.y_true.var() / self.n_samples)

    def compute_interval(self, units: np.ndarray | None, reuse_weight: float = 1.0) -> Interval:
        """Return an interval for R² that is symmetric in the logarithm of the unexplained variance fraction."""
        errors, deviations = self._squared_errors, np.square(self.y_true - self.y_true.mean())
        unexplained, unit_indices = errors.sum() / deviations.sum(), self.get_unit_indices(units)
        influences = errors / (errors.sum() or 1) - deviations / deviations.sum()
        variance = compute_clustered_variance(influences, unit_indices) + np.square(MEAN_ERROR / self.n_samples)
        variance *= compute_reuse_inflation(self.reuse_fraction * reuse_weight, max(0, 1 - unexplained))
        factor = np.exp(min(MAX_LOG_HALF_WIDTH, get_t_quantile(unit_indices) * np.sqrt(variance)))
        return float(1 - unexplained * factor), float(1 - unexplained / factor)

    def format_metrics(self, intervals: dict[str, Interval]) -> list[str]:
        titles = {"rmse": "root mean square error", "mae": "mean absolute error", "correlation": "correlation"}
        values = self.compute_metrics()
        return [", ".join(f"{title} {values[name]:.3g}" for name, title in titles.items() if values[name] is not None)]

    def explain_missing_score(self) -> str:
        return "all tested samples have one value"

    def create_plots(self) -> list[Plot]:
        y_true, predicted = self.average_by_sample()
        indices = np.linspace(0, len(y_true) - 1, min(len(y_true), MAX_POINTS)).astype(int)
        points = Line("Samples", y_true[indices], predicted[indices], "points", "held out")
        lines = [points, create_diagonal("Perfect", y_true.min(), y_true.max())]
        caption = "Each sample's mean prediction, by models that had not seen it."
        title, axes = "Predicted against observed", ("Observed", "Predicted")
        return [LinePlot(lines, *axes, y_unit="number", name="predicted", title=title, caption=caption)]

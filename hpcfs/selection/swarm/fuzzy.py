"""The fuzzy inertia controller: high inertia early and at low diversity, low inertia late and at high diversity."""

RULES = ((1.0, 0.5, 0.2), (0.5, 0.2, 0.1), (0.2, 0.1, 0.01))
"""r1 for low, medium and high elapsed time (rows) and diversity (columns)."""


def _compute_memberships(value: float) -> list[float]:
    """Return the triangular memberships of `value` in low, medium and high."""
    return [max(0.0, 1 - 2 * abs(min(max(value, 0.0), 1.0) - peak)) for peak in (0.0, 0.5, 1.0)]


def compute_inertia(elapsed: float, diversity: float) -> float:
    """Return r1 as a weighted mean of RULES. Memberships sum to one, so their products need no normalization."""
    rows, columns = _compute_memberships(elapsed), _compute_memberships(diversity)
    return sum(a * b * rule for a, rules in zip(rows, RULES) for b, rule in zip(columns, rules))

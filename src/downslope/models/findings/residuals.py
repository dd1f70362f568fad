"""Patterns in what a fit gets wrong."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from downslope.models.findings.sample import Sample, standardised
from downslope.models.settings import Settings
from downslope.support.arrays import Array, Index

FEWEST_ROWS = 30
_BEYOND_CHANCE = 4.0  # In standard errors.
_CURVED_SHARE = 0.02
_UNEVEN_RATIO = 1.6
_OVERDISPERSED = 1.5
_OVERFITTED_RATIO, _OVERFITTED_SHARE = 2.0, 0.25
_COOKS_LIMIT = 1.0
_WILD_ERROR, _WILD_SHIFT = 5.0, 0.7  # In standard errors: of the row, and of the coefficients.
_MOST_NAMED_ROWS = 5


def patterns(settings: Settings, sample: Sample, scores: Array, errors: Array) -> Iterator[str]:
    """`errors` are those of the sample's rows, in units that should make them alike."""
    rows = sample.is_whole
    if np.count_nonzero(rows) < FEWEST_ROWS:
        return
    scores, errors = scores[rows], errors[rows]
    if np.ptp(errors) <= 1e-9 * np.ptp(scores):
        return
    if sample.names:
        yield from _curve(sample.names, sample.standard_numbers, standardised(errors))
    if settings.loss == "squared":
        can_log = not settings.log_target and sample.target.min() > 0
        yield from _unevenness(scores, errors, can_log)
    if settings.loss == "poisson":
        dispersion, doubt = np.mean(errors**2), np.std(errors**2) / np.sqrt(len(errors))
        if dispersion > max(_OVERDISPERSED, 1 + _BEYOND_CHANCE * doubt):
            yield (
                f"The counts vary {dispersion:.1f} times as much as Poisson's would, so classical "
                "standard errors are too small: use --robust."
            )


def _curve(names: list[str], columns: Array, errors: Array) -> Iterator[str]:
    """Both are standardised. A column's bend is its square, less what a line in it explains."""
    bends = columns * columns
    size, skew = np.vecdot(bends.T, bends.T), np.vecdot(bends.T, columns.T)
    np.subtract(columns, skew, out=bends)
    bends *= columns
    bends -= 1 / len(columns)
    along = errors @ bends
    bends *= bends
    lengths = bends.sum(axis=0)
    is_real = along**2 > _BEYOND_CHANCE**2 * (errors**2 @ bends)
    is_real &= (lengths > 1e-9 * size) & (size > 0)  # A column of one or two values has no bend.
    shares = np.divide(along**2, lengths, out=np.zeros(len(along)), where=is_real)
    if shares[worst := int(shares.argmax())] > _CURVED_SHARE:
        yield (
            f"The residuals curve with {names[worst]!r}: a bend would explain {shares[worst]:.0%} "
            "of them. Try a higher --degree, a --derive of that column, or --model mlp."
        )


def _unevenness(scores: Array, errors: Array, can_log: bool) -> Iterator[str]:
    sizes, third = np.abs(errors)[np.argsort(scores)], len(errors) // 3
    low, high = sizes[:third], sizes[-third:]
    smaller, larger = sorted([low.mean(), high.mean()])
    doubt = np.sqrt((low.var() + high.var()) / third)
    if larger - smaller > _BEYOND_CHANCE * doubt and larger > _UNEVEN_RATIO * smaller > 0:
        rises = high.mean() > low.mean()
        ends = ("high", "low") if rises else ("low", "high")
        yield (
            f"The residuals are uneven: {larger / smaller:.1f} times as large for {ends[0]} "
            f"predictions as for {ends[1]} ones, so intervals hold only on average. Use --robust "
            f"for the standard errors{', or try --log-target' if rises and can_log else ''}."
        )


@dataclass(frozen=True)
class Influential:
    """How many rows sway a fit, by Cook's distance, and the squared shift and row of the worst."""

    count: int
    worst: list[tuple[float, int]]

    @classmethod
    def among(cls, rows: Index, errors: Array, leverage: Array, n_terms: int) -> Influential:
        """`errors` are in deviations of the noise; `rows` are the caller's."""
        room = np.where(leverage < 1 - 1e-6, 1 - leverage, np.inf)  # A level's only row has none.
        studentised = errors**2 / room
        shift = studentised * leverage / room
        is_wild = (studentised > _WILD_ERROR**2) & (shift > _WILD_SHIFT**2)
        found = np.flatnonzero(is_wild | (shift > _COOKS_LIMIT * n_terms))
        pairs = zip(shift[found].tolist(), rows[found].tolist(), strict=True)
        return cls(len(found), heapq.nlargest(_MOST_NAMED_ROWS, pairs))

    @staticmethod
    def least_error(leverage: float, n_terms: int) -> float:
        """No row with at most this leverage sways a fit with a smaller error."""
        room = max(1 - leverage, 0.0)
        return float(
            min(_WILD_ERROR * room**0.5, room * (_COOKS_LIMIT * n_terms / (leverage or 1)) ** 0.5)
        )

    def __add__(self, other: Influential) -> Influential:
        worst = heapq.nlargest(_MOST_NAMED_ROWS, self.worst + other.worst)
        return Influential(self.count + other.count, worst)

    def findings(self) -> Iterator[str]:
        if self.count:
            rows, unnamed = (
                ", ".join(str(row) for _, row in self.worst),
                self.count - len(self.worst),
            )
            yield (
                f"Influential: row{'s' * (self.count > 1)} {rows}"
                f"{f' and {unnamed:,} more' if unnamed else ''} (counting from 0). One row alone "
                f"moves the fit by {self.worst[0][0] ** 0.5:.1f} standard errors. Check for a "
                "mistake, or use --loss huber."
            )


def overfitting(training: float, unseen: float, guessing: float, remedy: str) -> Iterator[str]:
    """From the mean losses on the training rows, on others, and of always guessing the same."""
    if unseen > _OVERFITTED_RATIO * training and unseen - training > _OVERFITTED_SHARE * guessing:
        yield (
            f"The model overfits: its loss is {training:.3g} on the rows it learnt from and "
            f"{unseen:.3g} on others. Try {remedy}."
        )

"""Tells a category from an identifier when a column's rows arrive in batches."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from downslope.support.arrays import Array
from downslope.tables.frames import Levels
from downslope.tables.identifiers import is_free_text

MAX_ROWS_PER_LABEL = 4
_MAX_LABELS = 100_000


@dataclass(frozen=True)
class LabelCounts:
    """Rows are counted by fingerprint, so further epochs over the same rows change nothing."""

    row_count: int = 0
    singleton_count: int = 0
    """The rows whose label no other row has."""
    fingerprints: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    """Those of each label's first few rows."""

    @property
    def is_identifier(self) -> bool:
        return is_free_text(self.singleton_count, self.row_count)

    def add_rows(self, levels: Levels, get_fingerprints: Callable[[], Array]) -> LabelCounts:
        """Return the counts with these rows, or unchanged once there are too many labels."""
        if len(self.fingerprints) >= _MAX_LABELS:
            return self
        order = np.argsort(levels.codes, kind="stable")
        codes, starts, counts = np.unique(
            levels.codes[order], return_index=True, return_counts=True
        )
        row_count, singleton_count, updates = self.row_count, self.singleton_count, {}
        groups = zip(codes.tolist(), starts.tolist(), counts.tolist(), strict=True)
        for code, start, count in groups:
            if code < 0:
                continue
            known = self.fingerprints.get(label := levels.labels[code], ())
            if len(known) >= MAX_ROWS_PER_LABEL:
                continue
            rows = order[start : start + min(count, MAX_ROWS_PER_LABEL)]
            new = [value for value in get_fingerprints()[rows].tolist() if value not in known]
            updates[label] = (*known, *new)
            row_count += len(new)
            singleton_count += (len(updates[label]) == 1) - (len(known) == 1)
        if not updates:
            return self
        return LabelCounts(row_count, singleton_count, {**self.fingerprints, **updates})

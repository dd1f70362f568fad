"""Saving a descent's progress, so that the same fit can go on from it.

A resumed fit prepares everything again, which is repeatable, and then takes over only what the
epochs had changed. So the file holds no rows, and none of the model's encoding.
"""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from downslope import __version__
from downslope.models.design import Design
from downslope.models.settings import Settings
from downslope.models.trainer import Trainer
from downslope.solvers.descent.engine import Observer, Run, State, train
from downslope.support.archive import Archive
from downslope.support.arrays import Array
from downslope.support.errors import DivergenceError, InputError

if TYPE_CHECKING:
    from downslope.models.network_design import NetworkDesign

SECONDS_BETWEEN_SAVES = 30.0
_TRAINING_PER_SAVING = 20  # A slow disk gets fewer saves.
_LEAVE_EPOCHS_ALONE = ("checkpoint", "inference", "cv")  # The alpha that `cv` chose is compared.
# Another processor rounds the same sums differently.
_SAME_WITHIN = {np.dtype(np.float64): 1e-10, np.dtype(np.float32): 1e-5}


@dataclass
class SavedDescent:
    """Runs that advance side by side, as they stood at the end of an epoch."""

    fingerprint: list[Array]
    states: list[State]
    records: list[list[Array]]


@dataclass
class Checkpoint:
    facts: dict[str, str]
    """The settings and the version, which must be the same to resume."""
    descents: list[SavedDescent]
    """A fit that finds its classes separated descends again, with a penalty."""


_FILE = Archive("checkpoint", "downslope-checkpoint.json", 1, [Checkpoint, SavedDescent])


class CheckpointingTrainer(Trainer):
    """It removes the file once the fit needs no more epochs, and never touches another's."""

    def __init__(self, settings: Settings) -> None:
        self._path = path = Path(settings.checkpoint)
        if (path.exists() and not path.is_file()) or not os.access(path.resolve().parent, os.W_OK):
            raise InputError(
                f"Cannot keep a checkpoint at {path}: it is not a file, or its folder is missing "
                "or read-only."
            )
        self._stamp = _stamp(path)
        self._saved = Checkpoint(_facts(settings), [])
        self._n_begun, self._was_stopped = 0, False
        if self._stamp is not None:
            found = _FILE.read(path, _well_formed)
            for name, now in self._saved.facts.items():
                if (then := found.facts.get(name)) != now:
                    raise self._mismatch(f"with {name}={then}, and this fit has {name}={now}")
            self._saved = found

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # A run that diverged would only diverge again, and its file would bar a lower rate.
        has_ended = kind is DivergenceError or (kind is None and not self._was_stopped)
        if has_ended and self._stamp is not None and self._stamp == _stamp(self._path):
            self._path.resolve().unlink()

    def train(
        self,
        design: Design | NetworkDesign,
        runs: Sequence[Run[Any]],
        observer: Observer | None,
        current: Callable[[], object],
    ) -> str | None:
        place, self._n_begun = self._n_begun, self._n_begun + 1
        fingerprint = [_fingerprint(design), *(run.trainee.fingerprint() for run in runs)]
        for saved in self._saved.descents[place : place + 1]:
            self._resume(runs, saved, fingerprint)

        def save(states: list[State]) -> None:
            records = [run.record(state["epochs"]) for run, state in zip(runs, states, strict=True)]
            self._saved.descents[place:] = [SavedDescent(fingerprint, states, records)]
            self._write()

        saver = _Saver(runs, save, observer)
        try:
            stopped_by = train(runs, saver, current)
        finally:
            saver.save()
        self._was_stopped = stopped_by is not None
        return stopped_by

    def _resume(
        self, runs: Sequence[Run[Any]], saved: SavedDescent, fingerprint: list[Array]
    ) -> None:
        if _shapes(saved.fingerprint) != _shapes(fingerprint) or not all(
            np.allclose(then, now, rtol=_SAME_WITHIN[now.dtype], atol=0, equal_nan=True)
            for then, now in zip(saved.fingerprint, fingerprint, strict=True)
        ):
            raise self._mismatch("on other data")
        # Kernels do not check their indices.
        if _shapes(saved.states) != _shapes([run.state() for run in runs]):
            raise self._mismatch("with parameters of other shapes")
        for run, state, record in zip(runs, saved.states, saved.records, strict=True):
            run.restore(state, record)

    def _write(self) -> None:
        if _stamp(self._path) not in (None, self._stamp):
            raise InputError(
                f"Something else wrote to {self._path} during this fit. "
                "Give each fit its own checkpoint."
            )
        try:
            _FILE.write(self._saved, self._path)
        finally:  # Ctrl-C may come just after the file is replaced.
            self._stamp = _stamp(self._path)

    def _mismatch(self, how: str) -> InputError:
        return InputError(
            f"The checkpoint {self._path} is from a fit {how}. "
            "Delete it or name another file to start afresh."
        )


class _Saver:
    """An `Observer` that remembers the last whole epoch, since a stop can come in mid-epoch."""

    def __init__(
        self,
        runs: Sequence[Run[Any]],
        write: Callable[[list[State]], None],
        observer: Observer | None,
    ) -> None:
        self._runs, self._write, self._observer = runs, write, observer
        self.keeps_best_if_interrupted = observer is not None and observer.keeps_best_if_interrupted
        self._unsaved: list[State] | None = None
        self._due = time.monotonic() + SECONDS_BETWEEN_SAVES

    def before_epoch(self) -> None:
        if self._observer is not None:
            self._observer.before_epoch()

    def after_epoch(self, current: Callable[[], object]) -> bool:
        self._unsaved = [run.state() for run in self._runs]
        if time.monotonic() >= self._due:
            self.save()
        return self._observer is not None and self._observer.after_epoch(current)

    def save(self) -> None:
        if self._unsaved is not None:
            began = time.monotonic()
            self._write(self._unsaved)
            self._unsaved, ended = None, time.monotonic()
            self._due = ended + max(SECONDS_BETWEEN_SAVES, _TRAINING_PER_SAVING * (ended - began))


def _stamp(path: Path) -> tuple[int, int] | None:
    """What changes whenever the file is written or replaced."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_mtime_ns


def _facts(settings: Settings) -> dict[str, str]:
    def text(value: Any) -> str:
        is_record = isinstance(value, Mapping) or hasattr(value, "_fields")
        return repr(value if is_record else np.asarray(value).tolist())

    given = {name: v for name, v in vars(settings).items() if name not in _LEAVE_EPOCHS_ALONE}
    return {"downslope": __version__} | {name: text(value) for name, value in given.items()}


def _fingerprint(design: Design | NetworkDesign) -> Array:
    """What the trainees cannot see, because it was taken out of their columns and target."""
    terms, sizes = design.terms, [float(design.data.n_rows)]
    bases = [terms.basis] if terms.polynomial is None else [terms.basis, terms.polynomial.basis]
    if not isinstance(design, Design):
        origin, unit, loss_unit = astuple(design.target_scale)
        sizes += [math.hypot(origin, unit), unit, loss_unit, *design.features.sparse_units]
        bases.append(design.features.basis)
    offsets = [1 + np.abs(basis.shift * basis.unit) for basis in bases]
    return np.concatenate([sizes, *offsets, *(basis.unit for basis in bases)])


def _shapes(value: Any) -> Any:
    """The same for two states of one run."""
    if isinstance(value, dict):
        return {key: _shapes(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [_shapes(part) for part in value]
    return (value.shape, value.dtype) if isinstance(value, np.ndarray) else None


def _well_formed(found: Checkpoint) -> Checkpoint:
    for descent in found.descents:
        for state, record in zip(descent.states, descent.records, strict=True):
            if [len(part) for part in record[:3]] != [state["epochs"]] * 3:
                raise ValueError("its history does not match its epochs")
    return Checkpoint(dict(found.facts), found.descents)

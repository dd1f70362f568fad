"""Saving and loading a model. `docs/model-file.md` describes the format."""

import os
from dataclasses import replace

from downslope.formulas.activations import ACTIVATIONS
from downslope.formulas.network import Network
from downslope.formulas.optimizers import OPTIMIZERS
from downslope.matrices.basis import Basis
from downslope.models.history import History
from downslope.models.inference import Uncertainty
from downslope.models.linear import LinearModel, SpecialTerms
from downslope.models.model import Assessment, Model
from downslope.models.network import NetworkModel, TargetScale
from downslope.models.noise import Noise
from downslope.models.selection import Selection
from downslope.models.settings import Settings, is_whole
from downslope.solvers.result import Result
from downslope.support.archive import Archive
from downslope.tables.derived import Derivation
from downslope.tables.encoding import CategoryColumn, Encoding, NumberColumn
from downslope.tables.features import Features, Ramps
from downslope.tables.gaps import GapFiller
from downslope.tables.polynomial import Polynomial
from downslope.tables.seasons import DatePart
from downslope.tables.terms import Terms

FORMAT_VERSION = 1
MOST_BYTES = 8 << 30
_RECORDS: list[type] = [
    Assessment, Basis, CategoryColumn, Encoding, GapFiller, History, LinearModel, NumberColumn,
    Polynomial, Result, Selection, Settings, SpecialTerms, Terms, Uncertainty,
    Features, Network, NetworkModel, Ramps, TargetScale, DatePart, Derivation, Noise,
    *ACTIVATIONS.values(), *OPTIMIZERS.values(),
]  # fmt: skip
_FILE = Archive("model", "downslope.json", FORMAT_VERSION, _RECORDS, MOST_BYTES)


def save(model: Model, path: str | os.PathLike[str]) -> None:
    settings = model.settings
    optimizer = settings.optimizer
    is_built_in = isinstance(optimizer, str) or type(optimizer) in OPTIMIZERS.values()
    settings = replace(
        settings,
        # These describe one call on one machine, not the model.
        cv=settings.cv if is_whole(settings.cv) else "auto",
        random_state=settings.random_state if is_whole(settings.random_state) else None,
        device=None,
        checkpoint=None,
        # A user's own are code, which predictions do not need.
        own_loss=None if settings.own_loss is None else True,
        optimizer=optimizer if is_built_in else "auto",
    )
    if isinstance(model, LinearModel):
        model.resolved_uncertainty()
    _FILE.write(replace(model, settings=settings), path)


def load(path: str | os.PathLike[str]) -> Model:
    return _FILE.read(path, _consistent)


def _consistent(model: Model) -> Model:
    model.check_consistent()
    return model

"""What to tell someone whose descent ended short of the optimum."""

import numpy as np

from downslope.solvers.descent.engine import Run
from downslope.solvers.descent.linear import LinearTrainee

_RECENT_EPOCHS = 20


def advice(run: Run[LinearTrainee], trainee: LinearTrainee, is_scaled: bool) -> str:
    plan, changes = trainee.plan, np.diff(run.losses[-_RECENT_EPOCHS:])
    ending = "It stalled after" if trainee.has_stalled else "It used up its"
    ending += f" {run.epochs:,} epoch{'s' * (run.epochs != 1)}"
    if np.count_nonzero(changes > 0) <= len(changes) / 5:
        remedies = ["a larger max_epochs"]
        if plan.wishes.rate and not plan.is_adaptive and plan.rate < trainee.stable_rate / 3:
            remedies.insert(0, f"a larger learning_rate, such as {trainee.stable_rate:.1g}")
        if not is_scaled:
            remedies.insert(0, "scale='zscore', which evens out the columns")
        return (
            f"{ending} with the loss still falling. Try {'; '.join(remedies)}; or solver='exact'."
        )
    if plan.wishes.rate is not None:
        return (
            f"{ending}, bouncing around the optimum. Try a smaller learning_rate, a larger "
            "batch_size, schedule='cosine' or learning_rate='auto'."
        )
    if plan.is_adaptive and trainee.steps_per_epoch > 1:
        return (
            f"{ending}. {type(plan.optimizer).__name__} divides each small batch's gradient by its "
            "own recent size, so it settles away from the optimum at any rate. Try a larger "
            "batch_size or optimizer='momentum'."
        )
    return f"{ending}. Try a larger batch_size or max_epochs, or solver='exact'."

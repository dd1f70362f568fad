"""The lasso: cross-validated on tall data, and a path on wide data."""

import datasets
import numpy as np
from race import OURS, TOLERANCES, Entrant, Workload


def with_alphas(make, lowest):
    def make_with_alphas(seed):
        data = make(seed)
        highest = np.abs(data.X.T @ (data.y - data.y.mean())).max() / len(data.y)
        data.alphas = np.geomspace(highest, highest * lowest, 100)
        return data

    return make_with_alphas


def objectives(data, answer):
    alphas, coefs = answer
    errors = data.X @ np.atleast_2d(coefs).T - data.y[:, None]
    return errors.var(axis=0) / 2 + alphas * np.abs(coefs).sum(axis=-1)


def choice_and_objective(data, answer):
    """An entrant that chooses another alpha is off in one of the first two."""
    return answer[0], 1 / answer[0], objectives(data, answer)[0]


def our_cv(data, _):
    from sklearn.model_selection import KFold

    import downslope

    settings = {"alpha": data.alphas, "l1_ratio": 1, "scale": None, "cv": KFold(5)}
    return lambda: downslope.LinearRegressor(**settings).fit(data.X, data.y)


def scikit_learn_cv(data, tol):
    from sklearn.linear_model import LassoCV

    return lambda: LassoCV(alphas=data.alphas, cv=5, tol=tol).fit(data.X, data.y)


def our_path(data, _):
    import downslope

    return lambda: downslope.LinearRegressor(l1_ratio=1, scale=None).path(
        data.X, data.y, data.alphas
    )


def adelie_path(data, setting):
    import adelie

    X, (tol, threads) = np.asfortranarray(data.X), setting
    options = {"early_exit": False, "progress_bar": False, "n_threads": threads, "tol": tol}
    return lambda: adelie.grpnet(X, adelie.glm.gaussian(data.y), lmda_path=data.alphas, **options)


def celer_path(data, tol):
    import celer

    X, y = np.asfortranarray(data.X - data.X.mean(axis=0)), data.y - data.y.mean()
    return lambda: celer.celer_path(X, y, "lasso", alphas=data.alphas, tol=tol, prune=True)


def chosen(model):
    return model.alpha_, model.coef_


WORKLOADS = [
    Workload(
        "lasso-cv",
        "Lasso, 5 folds x 100 alphas, 100k x 200",
        15,
        with_alphas(datasets.regression(100_000, 200, informative=20), 1e-3),
        choice_and_objective,
        1e-5,
        [
            Entrant(OURS, our_cv, environment=None, read=chosen),
            Entrant("scikit-learn", scikit_learn_cv, TOLERANCES, read=chosen),
        ],
    ),
    Workload(
        "lasso-path",
        "Lasso path, 100 alphas, 500 x 20k",
        2.5,
        with_alphas(datasets.regression(500, 20_000, informative=20), 1e-2),
        objectives,
        1e-5,
        [
            Entrant(OURS, our_path, environment=None, read=lambda path: (path.alphas, path.coefs)),
            *(
                Entrant(
                    name,
                    adelie_path,
                    [(10.0**-digits, threads) for digits in range(7, 14)],
                    environment="adelie",
                    read=lambda state: (state.lmdas, state.betas.toarray()),
                )
                for name, threads in (("adelie", 1), ("adelie on two threads", 2))
            ),
            Entrant("celer", celer_path, TOLERANCES[4:], read=lambda path: (path[0], path[1].T)),
        ],
    ),
]

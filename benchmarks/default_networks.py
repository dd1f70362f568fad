"""Default networks beside scikit-learn's MLP and boosted trees: error and time on real tables."""

import argparse
import time
import warnings

import numpy as np
import tables
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import downslope as ds


def prepared(regressor, classifier):
    """Peers get one-hot, imputed, scaled inputs and a scaled target."""

    def build(X, has_classes, seed):
        numbers = make_pipeline(SimpleImputer(), StandardScaler()), list(X.select_dtypes("number"))
        one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
        model = (classifier if has_classes else regressor)(random_state=seed)
        if not has_classes:
            model = TransformedTargetRegressor(model, transformer=StandardScaler())
        return make_pipeline(make_column_transformer(numbers, remainder=one_hot), model)

    return build


def ours(X, has_classes, seed):
    return (ds.MLPClassifier if has_classes else ds.MLPRegressor)(random_state=seed)


ENTRANTS = {
    "downslope": ours,
    "HistGradientBoosting": prepared(HistGradientBoostingRegressor, HistGradientBoostingClassifier),
    "scikit-learn MLP": prepared(MLPRegressor, MLPClassifier),
}


def measure(build, table, seeds):
    """The mean error over the seeds, and the best time."""
    times = []

    def fit(X, y):
        start = time.perf_counter()
        model = build(X, table[2], len(times)).fit(X, y)
        times.append(time.perf_counter() - start)
        return model

    return np.mean([tables.held_out_error(fit, *table) for _ in range(seeds)]), min(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--packaged", action="store_true", help="use the packages' tables instead")
    packaged = parser.parse_args().packaged or not tables.TABLES.is_dir()
    chosen = tables.from_packages() if packaged else {n: tables.from_file(n) for n in tables.FILES}
    warnings.simplefilter("ignore")
    print(f"| Error (seconds) | {' | '.join(chosen)} | Geometric mean |")
    print("| --- " * (len(chosen) + 2) + "|")
    for name, build in ENTRANTS.items():
        found = [measure(build, table, 1 if "MLP" in name else 3) for table in chosen.values()]
        found.append(np.exp(np.log(found).mean(axis=0)))
        cells = [f"{error:.3f} ({seconds:.2f})" for error, seconds in found]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()

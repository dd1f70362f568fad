"""An exact peer for a large CSV file, which measures no error: polars_glum.py FILE TARGET."""

import sys

import polars as pl
from glum import GeneralizedLinearRegressor

X = pl.read_csv(sys.argv[1]).cast({pl.String: pl.Categorical})
y = X.drop_in_place(sys.argv[2]).to_numpy()
X = X.to_pandas()
for name in X.select_dtypes("category"):
    X[name] = X[name].cat.remove_unused_categories()  # Polars' columns share one dictionary.
print(GeneralizedLinearRegressor(alpha=0, drop_first=True).fit(X, y).intercept_)

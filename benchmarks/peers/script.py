"""The usual way to do what `downslope fit` does: script.py FILE TARGET."""

import json
import sys

import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

X = pd.read_csv(sys.argv[1])
y = X.pop(sys.argv[2])
numbers = list(X.select_dtypes("number"))
columns = make_column_transformer(
    (SimpleImputer(), numbers), remainder=OneHotEncoder(handle_unknown="ignore")
)
model = make_pipeline(columns, LinearRegression())
folds = KFold(5, shuffle=True, random_state=0)
errors = -cross_val_score(model, X, y, cv=folds, scoring="neg_mean_squared_error")
coefficients = model.fit(X, y)[-1].coef_.tolist()
print(json.dumps({"metrics": {"rmse": errors.mean() ** 0.5}, "coefficients": coefficients}))

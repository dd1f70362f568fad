"""Columns in unlike units make a thin valley. Scaled, they make a bowl."""

import matplotlib.pyplot as plt
import numpy as np
import polars as pl

import downslope as ds

rng = np.random.default_rng(0)
size, bedrooms = rng.normal(0, 6, 200), rng.normal(0, 1, 200)
raw = pl.DataFrame({"size": size, "bedrooms": bedrooms})
scaled = pl.DataFrame(ds.Scaler().fit_transform(raw), schema=["scaled size", "scaled bedrooms"])
price = 4 * size + 10 * bedrooms + rng.normal(0, 5, 200)

# Each rate is near the best that its columns allow.
before = ds.LinearRegressor(learning_rate=0.055, scale=None).fit(raw, price)
after = ds.LinearRegressor(learning_rate=0.7, scale=None).fit(scaled, price)

figure, axes = plt.subplots(1, 2, figsize=(11, 4.9), layout="constrained")
for ax, name, model, X in zip(axes, ["raw", "scaled"], [before, after], [raw, scaled], strict=True):
    ds.plots.loss_contours(model, X, pl.Series("price", price), same_scale=True, ax=ax)
    ax.set_title(f"{name}: {model.n_iter_} epochs")
    print(name, model.result_.message)

if __name__ == "__main__":
    plt.show()

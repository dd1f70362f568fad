"""Descent's path over the loss contours, in raw units, beside the line at each epoch."""

import matplotlib.pyplot as plt
import numpy as np
import polars as pl

import downslope as ds

rng = np.random.default_rng(0)
size = rng.uniform(30, 150, 200)
houses = pl.DataFrame({"size (m²)": size, "price (k€)": 3.5 * size + 60 + rng.normal(0, 45, 200)})

model = ds.LinearRegressor(optimizer="momentum", learning_rate=0.1, scale="minmax")
model.fit(houses, "price (k€)")
print(model.result_.message)

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4.4), layout="constrained")
figure.get_layout_engine().set(wspace=0.06)
ds.plots.loss_contours(model, houses, "price (k€)", ax=left)
ds.plots.epoch_lines(model, houses, "price (k€)", ax=right)

if __name__ == "__main__":
    plt.show()

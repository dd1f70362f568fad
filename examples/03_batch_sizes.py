"""The full batch, mini-batches and single rows, at one learning rate."""

import matplotlib.pyplot as plt
import numpy as np
import polars as pl

import downslope as ds

rng = np.random.default_rng(0)
size = rng.uniform(30, 150, 200)
houses = pl.DataFrame({"size (m²)": size, "price (k€)": 3.5 * size + 60 + rng.normal(0, 45, 200)})

model = ds.LinearRegressor(learning_rate=0.05, max_epochs=60, tol=0)
race = ds.compare(model, houses, "price (k€)", batch_size=["full", 32, 1])
print(race)
figure = race.plot()

if __name__ == "__main__":
    plt.show()

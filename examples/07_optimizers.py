"""Five optimizers on one problem, whose two columns are so alike that they make a long valley."""

import matplotlib.pyplot as plt
import numpy as np
import polars as pl

import downslope as ds

rng = np.random.default_rng(0)
area, own, error = rng.standard_normal((3, 500))
rooms = 0.95 * area + 0.3 * own
houses = pl.DataFrame({"area": area, "rooms": rooms, "price": 3 * area - rooms + 0.1 * error})

model = ds.LinearRegressor(learning_rate=0.05, max_epochs=150, tol=0)
race = ds.compare(model, houses, "price", optimizer=["sgd", "momentum", "rmsprop", "adam", "adamw"])
print(race)
figure = race.plot()

if __name__ == "__main__":
    plt.show()

"""Up the ladder of learning rates, from too slow to diverging."""

import matplotlib.pyplot as plt
import numpy as np
import polars as pl

import downslope as ds

rng = np.random.default_rng(0)
X = rng.normal(0, [6, 3], (300, 2))
price = pl.Series("price", X @ [2, -3] + rng.normal(0, 2, 300))

model = ds.LinearRegressor(scale=None, max_epochs=60, tol=0)
ladder = ds.compare(model, X, price, learning_rate=[0.001, 0.003, 0.01, 0.03, 0.1])
print(ladder)
figure = ladder.plot()

if __name__ == "__main__":
    plt.show()

"""The same predictions from a Python loop and from vectorised code, timed."""

from timeit import repeat

import matplotlib.pyplot as plt
import numpy as np

import downslope as ds

rng = np.random.default_rng(0)
X = rng.standard_normal((10_000, 20))
model = ds.LinearRegressor().fit(X, X @ rng.standard_normal(20) + 80)
weights, intercept = model.coef_.tolist(), model.intercept_


def looped(rows):
    return [intercept + sum(w * x for w, x in zip(weights, row, strict=True)) for row in rows]


def milliseconds(predict, rows):
    return 1000 * min(repeat(lambda: predict(rows), number=1, repeat=3))


counts = [10, 100, 1000, 10_000]
loop = [milliseconds(looped, X[:count].tolist()) for count in counts]
vectorised = [milliseconds(model.predict, X[:count]) for count in counts]
print(f"On {counts[-1]:,} rows the loop takes {loop[-1] / vectorised[-1]:.0f} times as long.")

figure, ax = plt.subplots(figsize=(6, 4), layout="constrained")
ax.loglog(counts, loop, "^--", color="#D55E00", label="Python loop")
ax.loglog(counts, vectorised, "o-", color="#0072B2", label="model.predict")
ax.set(xlabel="rows of 20 columns", ylabel="time to predict (ms)")
ax.xaxis.set_major_formatter("{x:,g}")
ax.yaxis.set_major_formatter("{x:,g}")
ax.minorticks_off()
ax.spines[["top", "right"]].set_visible(False)
ax.legend(frameon=False)

if __name__ == "__main__":
    plt.show()

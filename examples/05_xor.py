"""XOR, which no straight line can split, on a 2-4-1 network with three activations."""

import matplotlib.pyplot as plt
import polars as pl

import downslope as ds

xor = pl.DataFrame({"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "a xor b": [0, 1, 1, 0]})
activations = ["sigmoid", "relu", "tanh"]
race = ds.compare(ds.MLPClassifier((4,), max_epochs=1000), xor, "a xor b", activation=activations)
print(race)

figure, axes = plt.subplots(2, 2, figsize=(9, 7.6), layout="constrained")
figure.get_layout_engine().set(hspace=0.05)
race.plot(ax=axes[0, 0])
for ax, name, model in zip(axes.flat[1:], activations, race.models, strict=True):
    ds.plots.decision_boundary(model, xor, "a xor b", ax=ax)
    ax.set_title(name)

if __name__ == "__main__":
    plt.show()

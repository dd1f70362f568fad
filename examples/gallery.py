"""Run the eleven experiments and save their pictures: gallery.py FOLDER.

Each can also be run alone, and then shows its picture in a window.
"""

import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt

EXPERIMENTS = sorted(Path(__file__).parent.glob("[0-9]*.py"))


if __name__ == "__main__":
    for script in EXPERIMENTS:
        figure = runpy.run_path(str(script))["figure"]
        figure.savefig(Path(sys.argv[1]) / f"{script.stem}.png", dpi=110)
        plt.close(figure)

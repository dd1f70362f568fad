from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

pytest_plugins = ["parted"]

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=12,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.differing_executors],
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--example-factor",
        type=int,
        default=1,
        help="multiply the number of examples in test_verdicts.py by this factor",
    )


@pytest.fixture
def example_factor(request):
    return request.config.getoption("--example-factor")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def reference_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public reference data is not beside this checkout")
    return folder


@pytest.fixture
def short_runs(monkeypatch):
    """Devices work on so few values at once that small data takes several runs and windows."""
    monkeypatch.setattr("downslope.devices.base.MOST_VALUES_AT_ONCE", 1500)

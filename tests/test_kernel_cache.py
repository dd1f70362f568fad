"""A damaged kernel cache is never executed, and is repaired by the next compilation."""

import importlib.util
from contextlib import nullcontext

import numba
import numpy as np
import pytest

from downslope.kernels.compiling import Kernel
from downslope.support import progress

SOURCE = "def double(x):\n    return 2.0 * x\n\ndef triple(x):\n    return 3.0 * x\n"


@pytest.fixture
def call_kernel(tmp_path, monkeypatch):
    """Call a new `Kernel`, as a new process would, and report whether it was compiled."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    (source_path := tmp_path / "cached_kernels.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    specification = importlib.util.spec_from_file_location("cached_kernels", source_path)
    specification.loader.exec_module(module := importlib.util.module_from_spec(specification))

    def call(name="double"):
        stages = []
        with progress.watched_by(lambda title, _: nullcontext(stages.append(title))):
            return Kernel(getattr(module, name))(5.0), progress.COMPILING in stages

    return call


def flip_bit(contents, fraction):
    damaged = np.frombuffer(contents, np.uint8).copy()
    damaged[int(fraction * (len(damaged) - 1))] ^= 1
    return damaged.tobytes()


CORRUPTIONS = {
    "first bit": lambda contents: flip_bit(contents, 0),
    "middle bit": lambda contents: flip_bit(contents, 0.5),
    "last bit": lambda contents: flip_bit(contents, 1),
    "empty": lambda contents: b"",
    "truncated": lambda contents: contents[: len(contents) // 2],
    "zeroed": lambda contents: bytes(len(contents)),
}


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
@pytest.mark.parametrize("corrupt", CORRUPTIONS.values(), ids=CORRUPTIONS)
def test_a_damaged_file_is_recompiled_once(corrupt, pattern, call_kernel, tmp_path):
    assert call_kernel() == (10.0, True)
    (path,) = tmp_path.rglob(pattern)
    path.write_bytes(corrupt(path.read_bytes()))
    assert [call_kernel(), call_kernel()] == [(10.0, True), (10.0, False)]


def test_the_intact_code_of_another_kernel_is_not_executed(call_kernel, tmp_path):
    call_kernel("double"), call_kernel("triple")
    double_path, triple_path = sorted(tmp_path.rglob("*.nbc"))
    double_path.write_bytes(triple_path.read_bytes())
    assert [call_kernel(), call_kernel()] == [(10.0, True), (10.0, False)]


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_a_file_that_cannot_be_replaced_does_not_stop_the_kernel(pattern, call_kernel, tmp_path):
    call_kernel()
    (path,) = tmp_path.rglob(pattern)
    path.unlink()
    path.mkdir()
    assert call_kernel() == (10.0, True)

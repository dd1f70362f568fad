import pytest

from downslope.tables.files.options import ReadOptions
from downslope.tables.files.reading import read_file


@pytest.fixture
def saved(tmp_path):
    """Save text or bytes, and give the path."""

    def save(contents, name="data [1].csv"):
        path = tmp_path / name
        path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return path

    return save


@pytest.fixture
def read(saved):
    """Save text or bytes, and read them back with the given options."""
    return lambda contents, **options: read_file(saved(contents), ReadOptions(**options))

import gzip

import pytest

from downslope.support.errors import InputError
from downslope.tables.files.svmlight import looks_like_svmlight, read_svmlight

TEXT = b"# a comment\n0\n+1 qid:4 3:-2 1:0.5 # another\r\n\n-1\t2:1e2 \n"


@pytest.mark.parametrize("contents", [TEXT, gzip.compress(TEXT)], ids=["plain", "gzip"])
def test_values_land_in_their_columns(saved, contents):
    path = saved(contents)
    assert looks_like_svmlight(path)
    matrix, labels, first_index = read_svmlight(path)
    assert matrix.toarray().tolist() == [[0, 0, 0], [0.5, 0, -2], [0, 100, 0]]
    assert (labels.tolist(), first_index) == ([0, 1, -1], 1)


@pytest.mark.parametrize(("text", "given"), [("1 0:0 1:5\n", None), ("1 1:5\n", 0)])
def test_indices_may_start_at_zero(saved, text, given):
    matrix, _, first_index = read_svmlight(saved(text), first_index=given)
    assert (matrix.toarray().tolist(), first_index) == ([[0, 5]], 0)


@pytest.mark.parametrize("text", ["", "a,b\n1,2\n", "1 2 3\n", "1\n2\n", "id time\n1 10:30\n"])
def test_a_table_is_not_taken_for_svmlight(saved, text):
    assert not looks_like_svmlight(saved(text))


@pytest.mark.parametrize(
    "line", ["cat 1:2", "1 2", "1 2:x", "1 2:nan", "1 0:1", "1 2:1 2:3", "1 2000000000:1"]
)
def test_an_error_names_the_line(saved, line):
    with pytest.raises(InputError, match="line 3"):
        read_svmlight(saved(f"1 1:1\n\n{line}\n"), first_index=1)

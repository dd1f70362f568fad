"""Damaged files give a table or an InputError, and nothing else."""

import contextlib
import random

import pytest

from downslope.support.errors import InputError
from downslope.tables.files.svmlight import looks_like_svmlight, read_svmlight

TABLES = [
    b"id,sold,city,price,new\n1,2024-01-05,Lyon,1.5,true\n2,2024-02-17,Nice,2.5,false\n",
    b'Title\n\na;b;c\n31/01/2024 10:00;"1.234,5 kg";x\n01/02/2024 11:30;7,5 kg;X\nTotal;9;\n',
    b"x  y\n1  2.5\n3  4\n5  6\n",
]
PIECES = [*(bytes([byte]) for byte in b'\0\r\n\t ",;.:-#*^(9e\xff'), b"", b"NA", b"9" * 25, b"\n\n"]
ROUNDS = 100


def damaged(contents, seed):
    generator = random.Random(seed)
    for _ in range(generator.randint(1, 6)):
        at = generator.randrange(len(contents) + 1)
        rest = contents[at + generator.choice([0, 0, 1, 3, 20]) :]
        contents = contents[:at] + generator.choice(PIECES) + rest
    return contents


@pytest.mark.parametrize("contents", TABLES, ids=["commas", "semicolons", "spaces"])
def test_damaged_tables(read, contents):
    for seed in range(ROUNDS):
        try:
            table = read(damaged(contents, seed))
        except InputError:
            continue
        assert table.as_typed().shape == table.frame.shape


def test_damaged_svmlight(saved):
    for seed in range(ROUNDS):
        path = saved(damaged(b"1 1:0.5 3:2 # note\n-1 qid:2 2:1\n", seed))
        looks_like_svmlight(path)
        with contextlib.suppress(InputError):
            read_svmlight(path)

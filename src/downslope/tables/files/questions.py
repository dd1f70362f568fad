"""Answering what a rule asks about columns that are in parts.

The rule is run on no rows until it asks something new. Each part then runs it as far as that
question and gives its own answer. Once those are combined, the rule can get a step further.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import polars as pl

from downslope.parts.base import Parts
from downslope.support.errors import InputError
from downslope.tables.files.whole import Answer, Whole
from downslope.tables.packing import Packed

Rule: TypeAlias = Callable[[pl.Series, Whole], object]
Answers: TypeAlias = dict[str, list[Any]]
"""For each column, the answers to the rule's questions, in the order in which it asks them."""


class _Question(NamedTuple):
    own_answer: Any
    combine: Callable[[Any, Any], Any]


class _CannotGoOnError(Exception):
    """The rule needs an answer that is not known yet."""


class Replay(Whole):
    """Gives the answers that are known, and stops the rule at the first that is not."""

    def __init__(self, answers: Sequence[Any], start: int = 0) -> None:
        self.start, self._answers, self._depth = start, iter(answers), 0
        self.unanswered: list[_Question] = []

    @contextmanager
    def together(self) -> Iterator[None]:
        self._depth += 1
        yield
        self._depth -= 1
        if self.unanswered and not self._depth:
            raise _CannotGoOnError

    def _agreed(
        self, own: Callable[[], Answer], combine: Callable[[Answer, Answer], Answer]
    ) -> Answer:
        known: Answer
        for known in self._answers:
            return known
        with self.together():
            answer = own()
            self.unanswered.append(_Question(answer, combine))
        return answer


def answers_for(
    rule: Rule, parts: Parts[Packed], starts: Sequence[int], schema: Mapping[str, pl.DataType]
) -> Answers:
    """All that the rule needs to run on each column. The columns share their passes."""
    answers: Answers = {name: [] for name in schema}
    unsettled = dict(answers)
    while True:
        asked = {
            name: _questions(rule, pl.Series(name, dtype=schema[name]), Replay(known))
            for name, known in unsettled.items()
        }
        if not (unsettled := {name: answers[name] for name in asked if asked[name]}):
            return answers
        own = parts.changed_each(partial(_own_answers, rule, schema, unsettled), starts)
        for name, found in own.total(dict, partial(_combined, asked)).items():
            answers[name].extend(found)


def _questions(rule: Rule, column: pl.Series, replay: Replay) -> list[_Question]:
    # An error also ends the questions. It is raised when the rule is run for its result.
    with suppress(_CannotGoOnError, InputError):
        rule(column, replay)
    return replay.unanswered


def _own_answers(
    rule: Rule, schema: Mapping[str, pl.DataType], known: Answers, columns: Packed, start: int
) -> Answers:
    found = {}
    for name, answers in known.items():
        column = columns[name].unpacked(schema[name]).alias(name)
        found[name] = [own for own, _ in _questions(rule, column, Replay(answers, start))]
    return found


def _combined(asked: Mapping[str, list[_Question]], first: Answers, second: Answers) -> Answers:
    return {
        name: [
            question.combine(one, other)
            for question, one, other in zip(asked[name], first[name], second[name], strict=True)
        ]
        for name in first
    }

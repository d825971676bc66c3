"""Pieces of English that the report's sentences share."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import takewhile

_CODE = re.compile(r"\b[a-z_]{3,}=|\beirm\.|\w\(\)")


@dataclass(frozen=True)
class Vocabulary:
    """The words that differ between a test, which has right answers, and a questionnaire."""

    is_questionnaire: bool
    instrument: str
    person: str
    trait: str
    matched: str
    did_better: str
    favours: str

    @property
    def persons(self) -> str:
        """The plural of `person`."""
        return f"{self.person}s"

    def leaning(self, n: int, ahead: object, behind: object) -> str:
        """Finish a sentence whose subject is `n` items or bundles.

        >>> TEST.leaning(1, "F", "M"), QUESTIONNAIRE.leaning(2, "F", "M")
        ('favours F over M', 'lead F to agree more than M')
        """
        ending = "s" if n == 1 else ""
        if self.is_questionnaire:
            return f"lead{ending} {ahead} to agree more than {behind}"
        return f"favour{ending} {ahead} over {behind}"


TEST = Vocabulary(
    is_questionnaire=False,
    instrument="test",
    person="candidate",
    trait="ability",
    matched="of equal ability",
    did_better="did better",
    favours="Favours",
)
QUESTIONNAIRE = Vocabulary(
    is_questionnaire=True,
    instrument="questionnaire",
    person="respondent",
    trait="trait",
    matched="at the same level of the trait",
    did_better="agree more",
    favours="Who agrees more",
)


def joined(names: Iterable[object], most: int | None = 12) -> str:
    """Name things as a sentence would; all of them if `most` is None.

    >>> joined("abc"), joined("abcd", most=2)
    ('a, b and c', 'a, b and 2 more')
    """
    words = [str(name) for name in names]
    if most is not None and len(words) > most:
        words = [*words[:most], f"{len(words) - most:,} more"]
    *first, last = words
    return f"{', '.join(first)} and {last}" if first else last


def counted(n: int, noun: str) -> str:
    """Write a count with its noun.

    >>> counted(1, "item"), counted(1200, "item")
    ('1 item', '1,200 items')
    """
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def number(count: int | str) -> str:
    """Write what `ProtectedSample.count` gave."""
    return count if isinstance(count, str) else f"{count:,}"


def as_text(value: object) -> str:
    """Write a label, with no decimals on a whole number.

    >>> as_text(2.0), as_text(2.5), as_text(("M", 1.0))
    ('2', '2.5', 'M:1')
    """
    if isinstance(value, tuple):
        return ":".join(map(as_text, value))
    return f"{value:.0f}" if isinstance(value, float) and value.is_integer() else str(value)


def for_readers(message: object) -> str:
    """Cut a warning or error off where it starts to tell a programmer what to type.

    >>> for_readers("There are few schools. Leave cluster= out.")
    'There are few schools.'
    """
    sentences = re.split(r"(?<=\.)\s+", str(message))
    return " ".join(takewhile(lambda sentence: not _CODE.search(sentence), sentences))

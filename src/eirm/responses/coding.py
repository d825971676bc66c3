"""What a response label means as a score, for `Responses`, `fit` and the command line alike."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from numbers import Integral
from typing import Self
from unicodedata import normalize

from eirm.errors import DataError, OptionError, listing
from eirm.responses.labels import spelling, text

_YES_NO = {"N": 0, "NO": 0, "Y": 1, "YES": 1}
_TRUE_FALSE = {"FALSE": 0, "TRUE": 1}
_RIGHT_WRONG = {"WRONG": 0, "INCORRECT": 0, "NOT CORRECT": 0, "RIGHT": 1, "CORRECT": 1}
_WORDS = _YES_NO | _TRUE_FALSE | _RIGHT_WRONG
_FULL_CREDIT = re.compile(r"RIGHT|(FULLY )?CORRECT\b.*|FULL( CREDIT| MARKS)?")
# Labels that can only be an end of a scale, and the labels that count its steps.
_LOWEST = re.compile(r"\b(NO|NONE|NEVER|LOW|MILD|FAIL(ED)?|WRONG|INCORRECT|FALSE|ABSENT)\b")
_HIGHEST = re.compile(r"\b(YES|TOP|SEVERE|TRUE|RIGHT)\b")
_COUNTERS = " A B C D E F G H I J K L M N O P Q R S T U V W X Y Z , I II III IV V VI VII VIII "


@dataclass(frozen=True)
class ResponseCoding:
    """The score of each response label. It holds no person.

    Labels match whatever their case and padding, and 1.0 is 1.

    Attributes
    ----------
    labels : tuple of str
        The labels that have a score. It is empty if the responses were numbers.
    scores : tuple of int
        The score of each label.
    numbers : bool
        Whether a whole number that is not among `labels` is its own score.

    Examples
    --------
    >>> coding = ResponseCoding.infer(["often"], [["never", "rarely", "often"]])
    >>> coding.apply(["Often", "rarely"])
    [2, 1]
    """

    labels: tuple[str, ...] = ()
    scores: tuple[int, ...] = ()
    numbers: bool = True

    @classmethod
    def infer(
        cls, used: Iterable[object], orders: Iterable[Sequence[object]] = (), chosen: bool = False
    ) -> Self:
        """Decide what labels mean: numbers and words such as "correct" first, then level order.

        Parameters
        ----------
        used : iterable
            The labels that occur. Those that mean nothing get no score.
        orders : iterable of sequences
            The levels of each ordered categorical, lowest first.
        chosen : bool
            Whether the levels are known to be in an order that someone chose. Otherwise an
            alphabetical order is a `DataError`, unless the labels bear it out.

        Returns
        -------
        ResponseCoding
        """
        written = {spelling(label): text(label) for label in used}
        ranks: dict[str, int] = {}
        for order in orders:
            written |= {spelling(level): text(level) for level in order}
            for label, rank in _ranks(order, chosen).items():
                if ranks.setdefault(label, rank) != rank:
                    raise DataError(
                        f"The items rank {written[label]!r} differently. Give them the same "
                        "levels, or state each label's score in coding=."
                    )
        scores = _word_scores(written.keys() - ranks.keys(), alone=not ranks) | ranks
        if scores:
            # Beside labels, the numbers in use are listed too, so that `translation` sees them.
            scores = {label: int(label) for label in written if _is_number(label)} | scores
        labels = sorted(scores, key=lambda label: (scores[label], label))
        return cls(
            tuple(written[label] for label in labels), tuple(map(scores.__getitem__, labels))
        )

    @classmethod
    def stated(cls, coding: "ResponseCoding | Mapping[object, int]") -> "ResponseCoding":
        """Return the argument ``coding=``, which may be a mapping of labels to scores."""
        if isinstance(coding, ResponseCoding):
            return coding
        if not isinstance(coding, Mapping) or not all(
            isinstance(score, Integral) and 0 <= score < 128 for score in coding.values()
        ):
            raise OptionError("coding= maps labels to scores from 0 to 127, as in {'never': 0}.")
        return cls(tuple(map(text, coding)), tuple(map(int, coding.values())), numbers=False)

    def score(self, label: object) -> int | None:
        """Return the score of one label, or None if it has none."""
        label = spelling(label)
        known = dict(zip(map(spelling, self.labels), self.scores, strict=True))
        if label in known or not self.numbers:
            return known.get(label)
        return int(label) if _is_number(label) else None

    def apply(self, labels: Iterable[object]) -> list[int]:
        """Return the scores of new responses, by label and never by their own order of levels.

        Parameters
        ----------
        labels : iterable
            The distinct labels. One that has no score here is a `DataError`.

        Returns
        -------
        list of int
        """
        labels = list(labels)
        binary = self.numbers and max(self.scores, default=0) <= 1
        words = _word_scores(set(map(spelling, labels)), alone=True) if binary else {}
        scores, unknown = [], []
        for label in labels:
            score = self.score(label)
            scores.append(words.get(spelling(label), -1) if score is None else score)
            if scores[-1] < 0:
                unknown.append(label)
        if unknown:
            raise DataError(
                f"The responses {listing(unknown)} are not among the fitted "
                f"{listing(self.labels) or 'scores 0, 1, ...'}. Recode them to match."
            )
        return scores

    def translation(self, target: "ResponseCoding", used: Collection[int]) -> dict[int, int]:
        """Return what each score in `used` becomes when its labels are read by `target`."""
        translated = {}
        for score in used:
            own = zip(self.labels, self.scores, strict=True)
            labels = [label for label, value in own if value == score] or [str(score)]
            meanings = set(target.apply(labels))
            if len(meanings) > 1:
                raise DataError(
                    f"The responses {listing(labels)} share a score here and not in the fitted "
                    "data. Read these data with the fitted ones' coding=."
                )
            translated[score] = meanings.pop()
        return translated

    def describe(self) -> str:
        """Return the coding in words, such as "'N' as 0, 'Y' as 1"."""
        return ", ".join(f"{a!r} as {b}" for a, b in zip(self.labels, self.scores, strict=True))


def is_word(label: object) -> bool:
    """Tell whether a label is a word with a score of its own, such as "yes" or "wrong"."""
    return spelling(label) in _WORDS


def _is_number(label: str) -> bool:
    return label.isascii() and label.isdecimal() and len(label) < 16


def _word_scores(labels: set[str], alone: bool) -> dict[str, int]:
    """Score words that come with their opposite, or with nothing else.

    A lone "N" among numbers is more likely a code for "not reached" than a score.
    """
    scores: dict[str, int] = {}
    for pair in (_YES_NO, _TRUE_FALSE, _RIGHT_WRONG):
        words = {label: pair[label] for label in labels & pair.keys()}
        if len(set(words.values())) == 2 or (alone and len(words) == len(labels)):
            scores |= words
    return scores


def _ranks(order: Sequence[object], chosen: bool) -> dict[str, int]:
    """Score the levels of an ordered categorical, unless they are numbers, which need none."""
    levels, written = list(map(spelling, order)), list(map(text, order))
    if set(levels) <= _WORDS.keys():
        return {level: _WORDS[level] for level in levels}
    if against_labels(levels) and set(levels) != {"0", "1"}:
        raise DataError(
            f"The ordered levels {listing(levels, 12)} go against what their labels say. Put the "
            "lowest score first, or recode the responses as the scores that you mean."
        )
    if all(map(_is_number, levels)):
        return {}
    # pandas sorts by code point, and R without regard to case or accents.
    sorts = sorted(written), sorted(written, key=lambda x: normalize("NFKD", x).casefold())
    if len(levels) > 1 and not chosen and written in sorts and not _bear_out_order(levels):
        raise DataError(
            f"The ordered levels {listing(written, 12)} are in alphabetical order, which may not "
            "be that of their scores. Give each label's score in coding=, or in a formula write "
            "ordered(y, levels=c(...)) with the lowest first."
        )
    return {level: rank for rank, level in enumerate(levels)}


def _bear_out_order(levels: list[str]) -> bool:
    """Tell whether labels count upwards, or all but one are the ends of a scale and stand there."""
    starts = [re.search(r"((?<!\w)-)?\d+(\.\d+)?", level) for level in levels]
    numbers = [float(start[0]) for start in starts if start]
    if len(numbers) == len(levels):
        return all(low < high for low, high in pairwise(numbers))
    ends = [bool(_HIGHEST.search(x)) - bool(_LOWEST.search(x)) for x in levels]
    counted = " ".join(level.rpartition(" ")[2] for level in levels)
    return f" {counted} " in _COUNTERS or ends in ([-1, 0, 1], [-1, 0], [-1, 1], [0, 1])


def against_labels(levels: list[str]) -> bool:
    """Tell whether numbers fall, or something other than full credit ranks above it."""
    numbers = all(map(_is_number, levels))
    meanings = [int(x) if numbers else bool(_FULL_CREDIT.fullmatch(spelling(x))) for x in levels]
    return meanings != sorted(meanings)

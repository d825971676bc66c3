"""What the user says about the cells: the key, the codes and the policy."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

from eirm.errors import OptionError, check_choice
from eirm.responses.coding import ResponseCoding
from eirm.responses.keys.key import AnswerKey
from eirm.responses.keys.parsing import read_key
from eirm.responses.labels import MISSING_TEXT, spelling
from eirm.responses.states import State

STATE_WORDS = {state.name.replace("_", " "): state for state in list(State)[1:]}


@dataclass(frozen=True, eq=False)
class Declarations:
    """How to read cells. `Responses.from_wide` describes the fields."""

    key: AnswerKey | None = None
    options: object = None
    form: str | None = None
    arranged: str | None = None
    omitted: object = None
    not_reached: object = None
    not_presented: object = None
    multiple: object = None
    policy: Mapping[str, str] = field(default_factory=dict)
    max_score: int | Sequence[int] | Mapping[str, int] | None = None
    coding: ResponseCoding | Mapping[object, int] | None = None

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Declarations":
        """Check the names of keyword arguments, and collect them with the key read."""
        for name in options:
            check_choice("option", name, [f.name for f in fields(cls)])
        declared = cls(**options)
        check_choice("arrangement", declared.arranged, (None, "by_position", "by_item"))
        keyed = [name for name in ("options", "form", "arranged") if options.get(name) is not None]
        if keyed and declared.key is None:
            raise OptionError(f"{keyed[0]}= describes an answer key. Pass key= too.")
        return declared if declared.key is None else replace(declared, key=read_key(declared.key))

    def codes(self) -> dict[str, State]:
        """Return the state of each code that the user declared."""
        states: dict[str, State] = {}
        for state in STATE_WORDS.values():
            codes = getattr(self, state.name.lower())
            many = isinstance(codes, Iterable) and not isinstance(codes, str)
            for label in map(spelling, () if codes is None else codes if many else [codes]):
                if states.setdefault(label, state) != state:
                    raise OptionError(f"The code {label!r} is declared for two states. Keep one.")
        return states

    def states(self) -> dict[str, State]:
        """Return the state of every special cell: declared codes, blanks and the states' names."""
        codes = self.codes()
        unanswered = self.key is not None and self.omitted is None
        blank = codes.get("", State.OMITTED if unanswered else State.NOT_PRESENTED)
        return dict.fromkeys(MISSING_TEXT, blank) | STATE_WORDS | codes

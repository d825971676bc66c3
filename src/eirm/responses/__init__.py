"""The one gateway for response data: frames, files, answer keys and properties."""

from eirm.responses.frames import as_pandas
from eirm.responses.responses import Responses
from eirm.responses.states import State

__all__ = ["Responses", "State", "as_pandas"]

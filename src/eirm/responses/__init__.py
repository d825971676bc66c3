"""The one gateway for response data: frames, files, answer keys and properties."""

from eirm.responses.coding import ResponseCoding
from eirm.responses.files import read_table
from eirm.responses.frames import as_pandas
from eirm.responses.reading import read_responses
from eirm.responses.replicates import Replicates
from eirm.responses.responses import Responses, require_responses
from eirm.responses.states import State
from eirm.responses.trees import irtree

__all__ = [
    "Replicates",
    "ResponseCoding",
    "Responses",
    "State",
    "as_pandas",
    "irtree",
    "read_responses",
    "read_table",
    "require_responses",
]

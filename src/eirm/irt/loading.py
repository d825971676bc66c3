"""Open a saved model as the result that it was."""

from eirm.irt.result import IRTResult
from eirm.results.result import GLMMResult
from eirm.results.storage.files import read_model
from eirm.writing import Destination


def load(path: Destination) -> GLMMResult:
    """Open a model that ``save`` wrote.

    It summarizes, tests, predicts and scores as it did before. It holds no person, so what needs
    the fitted responses, such as residuals or a refit, raises a `DataError` that says so. Nothing
    in the file is run.

    Parameters
    ----------
    path
        The file.

    Returns
    -------
    GLMMResult
        An `IRTResult` if the model came from `fit_irt`.

    Raises
    ------
    DataError
        If the file is damaged, is not a saved model, or has a newer format.
    TooLargeError
        If it has more than 500 MB.

    Examples
    --------
    >>> import tempfile
    >>> import eirm
    >>> model = eirm.fit_irt(eirm.Responses.from_wide(eirm.datasets.lsat()), "2pl")
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     model.save(f"{folder}/lsat.json")
    ...     bank = eirm.load(f"{folder}/lsat.json")
    >>> bank.items.equals(model.items)
    True
    """
    saved = read_model(path)
    kind = GLMMResult if saved.model.spec.preset is None else IRTResult
    return kind(saved.model, saved.sample)

import pytest
from matplotlib.figure import Figure

import eirm

FOCAL = "_$F$"


@pytest.fixture
def ax():
    return Figure(figsize=(7, 4), dpi=50).subplots()


@pytest.fixture(scope="session")
def exam():
    """Item 4 is much harder for the focal group. The names are those that matplotlib misreads."""
    made = eirm.simulate(
        3000, 12, groups={"M": 0.6, FOCAL: 0.4}, gap=-0.5, dif={"item04": -1.0}, bundles=3, seed=1
    )
    names = {"item01": r"$\broken{$", "item02": "_a_b"}
    return eirm.Responses.from_wide(
        made.to_wide().rename(columns=names),
        items=[names.get(item, item) for item in made.items],
        item_properties=made.item_properties.rename(index=names),
    )


@pytest.fixture(scope="session")
def found(exam):
    return eirm.dif(exam, "group", reference="M", method=["mh", "sibtest"])


@pytest.fixture(scope="session")
def model(exam):
    return eirm.fit("response ~ 0 + item + group + (1|person)", exam)


@pytest.fixture(scope="session")
def awkward(exam):
    """The focal group gets item 5 all right, and never saw item 6."""
    frame = exam.to_wide().astype({"item06": float})
    frame.loc[frame["group"] == FOCAL, ["item05", "item06"]] = 1, float("nan")
    responses = eirm.Responses.from_wide(frame, items=list(exam.items))
    return eirm.dif(
        responses, "group", reference="M", method=["mh", "sibtest"], anchor=exam.items[6:]
    )

"""The check of the manual's outputs must pass what is true and fail what is not."""

import importlib.util
from pathlib import Path

import pytest

PAGE = """# A page

```python
import matplotlib.pyplot as plt

plt.plot([0, 1], [2, 3])
print("hello")
1 / 8
```

```console
$ echo one
```
"""


@pytest.fixture
def examples(tmp_path):
    script = Path(__file__).parents[2] / ".ci" / "examples.py"
    spec = importlib.util.spec_from_file_location("examples", script)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.plt.switch_backend("Agg")
    module.IMAGES = tmp_path / "images" / "examples"
    return module


@pytest.mark.parametrize(
    ("shown", "true", "same"),
    [
        ("a  0.123", "a 0.124", True),
        (" 0.000", "-0.000", True),
        ("3.1e-17", "-2.0e-16", True),
        ("converged after 6 evaluations (a)", "converged after 7 evaluations (b)", True),
        ("converged after 6 evaluations (a)", "not converged after 6 evaluations (a)", False),
        ("0.123", "0.125", False),
        ("0.1", "0.2", False),
        ("0.123", "-0.123", False),
        ("1.2e-05", "1.2e-07", False),
        ("316 persons", "317 persons", False),
        ("grade A", "grade B", False),
        ("0.5", "0.5 0.5", False),
    ],
)
def test_only_rounding_noise_is_forgiven(examples, shown, true, same):
    assert examples.same_text(shown, true) == same


@pytest.mark.parametrize(
    ("old", "new"),
    [("1 / 8", "1 / 7"), ("[2, 3]", "[2, 4]"), ("echo one", "echo two"), ("plt.plot", "print")],
)
def test_an_updated_page_is_true_until_its_code_changes(examples, tmp_path, old, new):
    path = tmp_path / "page.md"
    path.write_text(PAGE)
    text = examples.Page(path, update=True).run()
    assert "```output\nhello\n0.125\n```\n\n![" in text
    assert "$ echo one\none\n" in text

    for content, is_true in [(text, True), (text.replace(old, new), False)]:
        path.write_text(content)
        page = examples.Page(path, update=False)
        page.run()
        assert (not page.problems) == is_true

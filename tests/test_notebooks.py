import shutil
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest
from nbclient import NotebookClient

FOLDER = Path(__file__).parents[1] / "notebooks"
EXAMPLE = FOLDER.parent / "examples" / "text-to-labels.ipynb"
# The example's own encoder downloads a model.
WORD_COUNTS = """from sklearn.feature_extraction.text import TfidfVectorizer
def embed(texts):
    return TfidfVectorizer().fit_transform(texts).toarray()
"""


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_shows_its_plots_and_leaves_nothing(path, tmp_path, monkeypatch):
    notebook = nbformat.read(path, as_version=4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs or cell.execution_count for cell in code)

    code[0].source = code[0].source.replace("12_000", "3000")  # to save time
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    shutil.copy(FOLDER / "digits.py", tmp_path)
    NotebookClient(notebook, timeout=240, resources={"metadata": {"path": tmp_path}}).execute()

    pictures = [
        sum("image/png" in output.get("data", {}) for output in cell.outputs)
        for cell in code
        if ".plot_" in cell.source
    ]
    assert set(pictures) == {1}
    assert [file.name for file in tmp_path.iterdir()] == ["digits.py"]


def test_the_text_example_exports_labels_of_the_precision_that_it_certifies(tmp_path):
    random = np.random.default_rng(0)
    topics = random.integers(4, size=900)
    words = (10 * topics[:, None] + random.integers(14, size=(900, 8))) % 40
    texts = [" ".join(f"word{word}" for word in row) for row in words]
    table = pd.DataFrame({"text": texts, "category": [f"topic {topic}" for topic in topics]})
    table.to_csv(tmp_path / "banking77.csv", index=False)
    (tmp_path / "encoder.py").write_text(WORD_COUNTS)
    notebook = nbformat.read(EXAMPLE, as_version=4)
    notebook.cells[1].source += "\nLABELS, AUDITED = 40, 200"
    NotebookClient(notebook, timeout=240, resources={"metadata": {"path": tmp_path}}).execute()

    labels = pd.read_csv(tmp_path / "banking77.labelled.csv")["label"].dropna()
    assert len(labels) > 700
    assert (labels == table["category"][labels.index]).mean() >= 0.9

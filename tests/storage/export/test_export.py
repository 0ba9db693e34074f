import csv
import io
import os
import subprocess
import sys

import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from cases import HIGH_WATER, linux_only
from reading_back import refusal, written
from snugfit_storage.errors import ChangedError
from snugfit_storage.export.columns import ExtraColumns
from snugfit_storage.export.pages import save_report
from snugfit_storage.export.results import export, least_memory, to_pandas
from snugfit_storage.export.sheets import write_label_sheet
from snugfit_storage.labels.reading import read_labels
from snugfit_storage.safe_text import csv_cell, unescaped
from snugfit_storage.store import LocalStore, MemoryStore, open_store
from snugfit_storage.store.locks import try_lock
from snugfit_storage.store.rowarray import TEXT, RowArray

PROBABILITY = np.tile(np.float32([[0.875, 0.125], [0.375, 0.625], [0.75, 0.25]]), (50, 1))
PREDICTION = np.tile(np.int32([0, 1, 1]), 50)  # the third row keeps its label
NAMES = ("p.csv", "p.parquet", "p.h5")
IDS = np.array([f"id é,{row}" for row in range(150)], TEXT)


def stored(values):
    array = RowArray.create(MemoryStore(), values.shape, values.dtype, 40)
    array.write(0, values)
    return array


def results(ids=IDS, classes=("ham", "spam")):
    arrays = {"prediction": stored(PREDICTION), "probability": stored(PROBABILITY)}
    return arrays | {"ids": ids if ids is None else stored(ids), "classes": list(classes)}


def test_the_frame_has_names_by_id_and_abstains():
    frame = to_pandas(**results(), min_confidence=0.6)
    assert frame.index.tolist() == IDS.tolist()
    assert frame["label"].cat.add_categories("").fillna("").tolist() == ["ham", "spam", ""] * 50
    assert frame["confidence"].tolist() == [0.875, 0.625, 0.25] * 50
    np.testing.assert_array_equal(frame[["probability_ham", "probability_spam"]], PROBABILITY)
    assert "from 0 to 1" in refusal(to_pandas, **results(), min_confidence=80)


@pytest.mark.parametrize(("ids", "classes"), [(IDS, ("ham", "spam")), (None, (-1, 1))])
def test_every_file_holds_what_the_frame_holds(ids, classes, tmp_path):
    run = results(ids, classes) | {"min_confidence": 0.6}
    for name in NAMES:
        export(tmp_path / name, **run, memory=1)
    expected = to_pandas(**run).reset_index()
    for found in (pd.read_csv(tmp_path / "p.csv"), pd.read_parquet(tmp_path / "p.parquet")):
        plain = expected.astype({"label": found["label"].dtype})
        pd.testing.assert_frame_equal(*(f.astype(object).fillna(0) for f in (found, plain)))
    with h5py.File(tmp_path / "p.h5") as file:
        assert file["label"].asstr()[:].tolist() == [*map(str, classes), ""] * 50
        np.testing.assert_array_equal(file["probability"], PROBABILITY)
        keys = file["row"][:] if ids is None else file["id"].asstr()[:]
        assert keys.tolist() == expected.iloc[:, 0].tolist()


def with_more_columns():
    notes = np.array([f"=note\n{row}" for row in range(150)], TEXT)
    columns = {"Label": notes, "size/kg": np.arange(150) / 2}

    def read(start, stop):
        return {name: values[start:stop] for name, values in columns.items()}

    return results() | {
        "novelty": stored(np.linspace(0, 1, 150, dtype=np.float32)),
        "given": np.array([0, 63, 64, 149]),
        "probabilities": False,
        "extra": ExtraColumns(list(columns), read, 100),
    }


def test_novelty_given_and_columns_of_the_input_reach_every_format(tmp_path):
    run = with_more_columns()
    for name in 2 * NAMES:  # the second replaces the first
        export(tmp_path / name, **run, memory=1)
    frame = to_pandas(**run)
    assert list(frame) == ["label", "confidence", "novelty", "given", "Label (data)", "size/kg"]
    assert np.flatnonzero(frame["given"]).tolist() == [0, 63, 64, 149]
    expected = frame.reset_index().astype({"label": str})
    table = pd.read_csv(tmp_path / "p.csv")
    table["Label (data)"] = table["Label (data)"].map(unescaped)
    for found in (table, pd.read_parquet(tmp_path / "p.parquet")):
        pd.testing.assert_frame_equal(found, expected, check_dtype=False)
    with h5py.File(tmp_path / "p.h5") as file:
        assert "probability" not in file
        np.testing.assert_array_equal(file["novelty"], frame["novelty"])
        np.testing.assert_array_equal(file["given"], frame["given"])
        assert file["data/Label (data)"].asstr()[149] == "=note\n149"


@pytest.fixture(params=["folder", "s3"])
def folder(request, tmp_path):
    return open_store(tmp_path if request.param == "folder" else request.getfixturevalue("bucket"))


def test_a_failed_export_leaves_the_earlier_file(folder):
    path, run = (folder / "p.csv").location, results()
    export(path, **results(None), memory=1)
    before = folder.read("p.csv")

    def changed():
        raise ChangedError("replaced")

    assert "replaced" in refusal(export, path, **run, memory=1, confirm=changed)
    run["probability"].store.remove("c.3.0")
    assert "missing" in refusal(export, path, **run, memory=1)
    assert (folder.names(), folder.read("p.csv")) == (["p.csv"], before)
    assert ".parquet" in refusal(export, (folder / "p.xlsx").location, **run, memory=1)


@pytest.mark.parametrize("name", NAMES)
def test_an_earlier_export_or_an_empty_file_is_replaced(folder, name):
    folder.write(name, [b""])
    for classes in (("=a", 'b,"\n'), (-1, 1), ("ham", "spam")):
        export((folder / name).location, **results(classes=classes), min_confidence=0.6, memory=1)
    assert b"spam" in folder.read(name)


def test_labels_and_data_are_never_replaced(folder, tmp_path_factory):
    made = tmp_path_factory.mktemp("made")
    for name in NAMES:
        export(made / name, **results(), memory=1)
    export(made / "short.csv", **with_more_columns(), memory=1)
    written(made / "p.csv", (made / "p.csv").read_bytes().replace(b'148",spam', b'148",ham'))
    pd.read_csv(made / "short.csv").assign(label="ham").to_csv(made / "short.csv", index=False)
    table = parquet.read_table(made / "p.parquet")
    parquet.write_table(table.set_column(1, "label", [["ham"] * 150]), made / "p.parquet")
    with h5py.File(made / "p.h5", "r+") as file:
        file["label"][148] = "ham"
    with h5py.File(made / "truth.h5", "w") as file:
        file["y"] = [1, 2]
    pd.DataFrame({"row": [1], "label": ["a"]}).to_parquet(made / "labels.parquet")
    written(made / "sure.csv", "row,label,confidence\n1,a,0.5\n")
    written(made / "data.csv", "# by hand\nx,y\n1,2\n")
    written(made / "wide.csv", "row,label\n1,a\n".encode("utf-16"))
    for path in made.iterdir():
        folder.write(path.name, [path.read_bytes()])
        message = refusal(export, (folder / path.name).location, **results(), memory=1)
        assert "would be lost" in message and folder.read(path.name) == path.read_bytes()


def test_a_report_replaces_only_a_report(folder):
    page = b"<title>snugfit: a</title>%s<footer>Written by snugfit 0.1.0.</footer>"
    for body in (b"x" * 10_000, b"new"):
        save_report((folder / "r.html").location, page % body)
    assert folder.read("r.html") == page % b"new"
    folder.write("index.html", [b"<title>About snugfit</title>"])
    assert "not a report" in refusal(save_report, (folder / "index.html").location, page)


@linux_only
@pytest.mark.parametrize("mode", [0o600, 0o664, 0o400])
def test_a_replaced_file_keeps_its_mode_and_its_link(tmp_path, mode):
    export(real := tmp_path / "real.csv", **results(None), memory=1)
    real.chmod(mode)
    (link := tmp_path / "link.csv").symlink_to(real)

    def draft_is_private():
        assert [path.stat().st_mode & 0o777 for path in tmp_path.glob("*.partial")] == [0o600]

    export(link, **results(), memory=1, confirm=draft_is_private)
    assert link.is_symlink() and real.read_text().startswith("id,")
    assert real.stat().st_mode & 0o777 == mode


@linux_only
def test_only_the_drafts_of_dead_writers_are_cleared(tmp_path):
    dead, live = (written(tmp_path / f"p.csv.{digit * 32}.partial", "x") for digit in "ab")
    notes = written(tmp_path / "p.csv.notes.partial", "x")
    with live.open("r+b") as file:
        assert try_lock(file.fileno())
        export(tmp_path / "p.csv", **results(), memory=1)
    assert [path.exists() for path in (dead, live, notes)] == [False, True, True]


EXPORT_OF_LONG_IDS = f"""{HIGH_WATER}
import sys
from snugfit_storage.export.results import export
from snugfit_storage.store import LocalStore
from snugfit_storage.store.rowarray import RowArray
run = {{n: RowArray.open(LocalStore(n)) for n in ("prediction", "probability", "ids")}}
before = high_water()
for _ in range(2):
    export(sys.argv[1], **run, classes=["a", "b"], memory=int(sys.argv[2]))
print(high_water() - before)
"""


@linux_only
@pytest.mark.parametrize("name", NAMES)
def test_long_ids_in_one_large_chunk_stay_within_the_least_memory(tmp_path, name):
    rows = 15_000
    ids = np.array([f"{row}{os.urandom(1000).hex()}" for row in range(rows)], TEXT)
    arrays = {"prediction": np.zeros(rows, np.int32), "probability": np.ones((rows, 2), "f4")}
    for key, values in (arrays | {"ids": ids}).items():
        array = RowArray.create(LocalStore(tmp_path / key), values.shape, values.dtype, rows)
        array.write(0, values)
    memory = least_memory(name, rows, 2, array)
    line = [sys.executable, "-c", EXPORT_OF_LONG_IDS, name, str(memory)]
    assert int(subprocess.check_output(line, cwd=tmp_path, timeout=100)) <= memory
    if name.endswith("csv"):
        assert pd.read_csv(tmp_path / name)["id"].tolist() == ids.tolist()


def test_exported_text_cannot_act_as_a_formula(tmp_path):
    ids = np.array(["=1+1", "@x", " -2+3"] * 50, TEXT)
    export(tmp_path / "p.csv", **results(ids, ("+cmd", "-1")), memory=10**8)
    rows = list(csv.reader(io.StringIO((tmp_path / "p.csv").read_text())))
    assert [row[:2] for row in rows[1:4]] == [["'=1+1", "'+cmd"], ["'@x", "-1"], ["' -2+3", "-1"]]


@settings(derandomize=True)
@given(st.text("='+-@1a,;\" \t\n", min_size=1))
def test_any_text_comes_back_from_its_cell(text):
    ((cell,),) = csv.reader(io.StringIO(csv_cell(text), newline=""))
    assert unescaped(cell) == text and cell[0] not in "=@\t"


def test_a_filled_in_sheet_is_read_back(tmp_path):
    ids, sheet = stored(np.array(["=a", "b", "'-c"], TEXT)), io.StringIO()
    write_label_sheet(sheet, [2, 0], ["'-c", "=a"], {"Label": ["=x", "two\nlines"]})
    frame = pd.read_csv(io.StringIO(sheet.getvalue())).assign(label=["spam", "ham"])
    assert frame["Label (data)"].tolist() == ["'=x", "two\nlines"]
    for kept in (frame, frame.drop(columns="row")):
        kept.to_csv(tmp_path / "l.csv", index=False)
        labels = read_labels(tmp_path / "l.csv", rows=3, ids=ids)
        assert (labels.rows.tolist(), labels.codes.tolist()) == ([0, 2], [0, 1])


@pytest.mark.parametrize("terminal", [True, False])
def test_a_sheet_is_exact_in_a_file_and_harmless_on_a_terminal(terminal):
    sheet = io.StringIO()
    sheet.isatty = lambda: terminal
    write_label_sheet(sheet, [0], ["a\x1b[2J"], {"\x9b": ["\x07"]})
    assert sheet.getvalue().replace("\n", "").isprintable() == terminal

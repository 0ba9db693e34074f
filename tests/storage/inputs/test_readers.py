import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import anndata
import dask.array as da
import dask.dataframe as dd
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import safetensors.numpy
import scipy.io
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.datasets import dump_svmlight_file, load_svmlight_file
from zarr.codecs import BloscCodec, BytesCodec, GzipCodec

from reading_back import column_names, dense, entries, refusal, staged, written
from snugfit_storage.inputs import open_input, show_columns, stage
from snugfit_storage.inputs.source import Source, TableOptions
from snugfit_storage.labels.reading import read_labels
from snugfit_storage.store import LocalStore, MemoryStore

FOREIGN = Path(os.environ.get("SNUGFIT_DATA", "absent"), "formats")
# Eighths print exactly, so text formats hold the very same values.
X = np.random.default_rng(0).integers(-40, 40, (230, 12)).clip(0).astype(np.float32) / 8
X[17] = 0
NAMES = [f"g{column}" for column in range(12)]
IDS = [f"cell{row}" for row in range(len(X))]


def cells(matrix=X, **more):
    obs = pd.DataFrame({"kind": pd.Categorical(["T", "B", None, "T", "B"] * 46)}, IDS)
    return anndata.AnnData(matrix, obs, pd.DataFrame(index=NAMES), **more)


def to_zarr(data=X, **layout):
    return lambda path: zarr.create_array(path, data=data, **layout)


def to_hdf5(data=X, matlab=False, **layout):
    def write(path):
        with h5py.File(path, "w", userblock_size=512 * matlab) as file:
            dataset = file.create_dataset("features", data=data.T if matlab else data, **layout)
            file["y"] = np.ones((1, len(X)))
            if matlab:
                dataset.attrs["MATLAB_class"] = np.bytes_("single")

    return write


def to_matlab_sparse(path):
    matrix = sparse.csc_array(X)
    with h5py.File(path, "w", userblock_size=512) as file:
        group = file.create_group("A")
        group.attrs["MATLAB_sparse"] = np.uint64(len(X))
        group["data"] = matrix.data
        group["ir"], group["jc"] = matrix.indices.astype("u8"), matrix.indptr.astype("u8")


def to_shards(write, suffix):
    def write_all(path):
        path.mkdir()
        (path / "_SUCCESS").touch()
        for number, start in enumerate(range(0, len(X), 20)):
            part = pd.DataFrame(X[start : start + 20], columns=NAMES)
            write(part, path / f"part.{number}.{suffix}", index=False)

    return write_all


def zipped(write):
    def write_zip(path):
        write(path.with_suffix(""))
        shutil.make_archive(path.with_suffix(""), "zip", path.parent, path.stem)

    return write_zip


def to_arrow_stream(path):
    table = pa.Table.from_pandas(pd.DataFrame(X, IDS, NAMES))
    with pa.ipc.new_stream(path, table.schema) as stream:
        stream.write_table(table, 100)


FILES = {
    "c.npy": lambda path: np.save(path, X),
    "fortran.npy": lambda path: np.save(path, np.asfortranarray(X)),
    "big-endian.npy": lambda path: np.save(path, X.astype(">f8")),
    "images.npy": lambda path: np.save(path, np.asfortranarray(X.reshape(-1, 3, 4))),
    "dense.npz": lambda path: np.savez(path, X=X, y=np.arange(len(X))),
    "fortran.npz": lambda path: np.savez_compressed(path, np.asfortranarray(X)),
    "csr.npz": lambda path: sparse.save_npz(path, sparse.csr_array(X)),
    "csc.npz": lambda path: sparse.save_npz(path, sparse.csc_matrix(X)),
    "coo.npz": lambda path: sparse.save_npz(path, sparse.coo_array(X)),
    "zstd.zarr": to_zarr(chunks=(50, 5)),
    "plain.zarr": to_zarr(chunks=(50, 12), compressors=None),
    "absent-chunks.zarr": to_zarr(chunks=(1, 12), compressors=None),
    "absent-zstd-chunks.zarr": to_zarr(chunks=(1, 12)),
    "swapped.zarr": to_zarr(chunks=(99, 7), compressors=None, serializer=BytesCodec(endian="big")),
    "gzip.zarr": to_zarr(chunks=(230, 1), compressors=GzipCodec()),
    "blosc.zarr": to_zarr(chunks=(64, 12), compressors=BloscCodec()),
    "sharded.zarr": to_zarr(chunks=(25, 4), shards=(100, 12)),
    "v2.zarr": to_zarr(chunks=(60, 5), zarr_format=2, order="F"),
    "v2-plain.zarr": to_zarr(chunks=(60, 5), zarr_format=2, order="F", compressors=None),
    "images.zarr": to_zarr(X.reshape(-1, 3, 4), chunks=(60, 2, 3)),
    "contiguous.h5": to_hdf5(),
    "gzip.h5": to_hdf5(chunks=(100, 5), compression="gzip", shuffle=True),
    "plain.mat": to_hdf5(matlab=True),
    "images.mat": to_hdf5(X.reshape(-1, 3, 4), matlab=True, compression="gzip"),
    "sparse.mat": to_matlab_sparse,
    "dense.h5ad": lambda path: cells().write_h5ad(path),
    "csr.h5ad": lambda path: cells(sparse.csr_matrix(X)).write_h5ad(path, compression="gzip"),
    "csc.h5ad": lambda path: cells(sparse.csc_matrix(X)).write_h5ad(path),
    "cells.zarr": lambda path: cells(sparse.csr_matrix(X)).write_zarr(path),
    "pandas.csv": lambda path: pd.DataFrame(X).to_csv(path),
    "numbered.csv": lambda path: pd.DataFrame(X).to_csv(path, index=False),
    "named.tsv.gz": lambda path: pd.DataFrame(X, IDS, NAMES).to_csv(path, sep="\t"),
    "savetxt.txt": lambda path: np.savetxt(path, X),
    "commented.csv": lambda path: np.savetxt(path, X, delimiter=",", header=",".join(NAMES)),
    "lists.csv": lambda path: pd.DataFrame({"vector": X.tolist()}).to_csv(path),
    "plain.parquet": lambda path: pd.DataFrame(X, IDS, NAMES).to_parquet(path, row_group_size=70),
    "lists.parquet": lambda path: pd.DataFrame({"n": 1.5, "v": list(X)}).to_parquet(path),
    "parquet-parts": to_shards(pd.DataFrame.to_parquet, "parquet"),
    "csv-parts": to_shards(pd.DataFrame.to_csv, "csv"),
    "v5.mat": lambda path: scipy.io.savemat(path, {"X": X, "y": np.ones(len(X))}),
    "sparse-v5.mat": lambda path: scipy.io.savemat(
        path, {"A": sparse.csc_matrix(X)}, do_compression=True
    ),
    "rows.mtx": lambda path: scipy.io.mmwrite(path, sparse.csr_array(X)),
    "columns.mtx": lambda path: scipy.io.mmwrite(path, sparse.csc_array(X)),
    "dense.mtx": lambda path: scipy.io.mmwrite(path, X),
    "x.safetensors": lambda path: safetensors.numpy.save_file({"y": X[:, 0].copy(), "X": X}, path),
    "x.fvecs": lambda path: np.insert(X.view("i4"), 0, 12, axis=1).tofile(path),
    "x.zarr.zip": zipped(to_zarr(chunks=(50, 5))),
    "plain.zarr.zip": zipped(to_zarr(chunks=(50, 12), compressors=None)),
    "x.csv.zip": lambda path: pd.DataFrame(X, IDS, NAMES).to_csv(path),
    "x.xlsx": lambda path: pd.DataFrame(X, IDS, NAMES).to_excel(path),
    "x.jsonl": lambda path: pd.DataFrame(X, columns=NAMES).to_json(
        path, orient="records", lines=True
    ),
    "x.feather": lambda path: pd.DataFrame({"id": IDS, "v": list(X)}).to_feather(
        path, chunksize=99
    ),
    "stream.arrow": to_arrow_stream,
    "from-0.svm": lambda path: dump_svmlight_file(X, np.ones(len(X)), str(path)),
    "from-1.svm": lambda path: dump_svmlight_file(X, np.ones(len(X)), str(path), zero_based=False),
}
OBJECTS = {
    "array": lambda: X,
    "lists": X.tolist,
    "strided": lambda: np.repeat(X, 2, axis=1)[:, ::2],
    "boxed": lambda: X.astype(object),
    **{f: lambda f=f: sparse.coo_array(X).asformat(f) for f in ("csr", "csc", "coo", "lil")},
    "pandas": lambda: pd.DataFrame(X, columns=NAMES),
    "nullable": lambda: pd.DataFrame(X).convert_dtypes(),
    "series of arrays": lambda: pd.Series(list(X)),
    "xarray": lambda: xr.DataArray(X, {"cell": IDS, "gene": NAMES}),
    "xarray of dask": lambda: xr.DataArray(X).chunk(40).to_dataset(name="X"),
    "anndata": lambda: cells(sparse.csr_matrix(X)),
    "zarr in memory": lambda: zarr.create_array({}, data=X, chunks=(40, 5)),
    "uneven dask": lambda: da.from_array(X, ((100, 1, 129), (5, 7))),
    "unknown dask": lambda: (lambda x: x[x[:, 0] >= 0])(da.from_array(X, 50)),
    "dask frame": lambda: dd.from_pandas(pd.DataFrame(X, columns=NAMES), npartitions=4),
}


def assert_reads_as_x(data, tmp_path):
    found = open_input(data)
    sources = [found] if isinstance(found, Source) else []
    for store, memory in ((MemoryStore(), 1), (LocalStore(tmp_path / "staged"), 10**8)):
        counts = []
        sources.append(stage(found, store, memory, counts.append))
        assert sum(counts) == len(X)
    assert sources[-1].portable
    for source in sources:
        if source.portable:
            source = pickle.loads(pickle.dumps(source))
        assert source.shape == X.shape
        np.testing.assert_array_equal(dense(source), X)
        np.testing.assert_array_equal(dense(source, 48, 131), X[48:131])
        assert (source.ids is not None) == found.has_ids
        assert source.ids is None or entries(source.ids) == IDS


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_values(name, tmp_path):
    FILES[name](tmp_path / name)
    assert_reads_as_x(tmp_path / name, tmp_path)


@pytest.mark.parametrize("name", OBJECTS)
def test_every_object_gives_the_same_values(name, tmp_path):
    assert_reads_as_x(OBJECTS[name](), tmp_path)


def test_open_handles_and_maps_are_read(tmp_path):
    for name in ("gzip.h5", "zstd.zarr", "fortran.npy", "csr.h5ad"):
        FILES[name](tmp_path / name)
    assert_reads_as_x(zarr.open(tmp_path / "zstd.zarr", mode="r"), tmp_path)
    assert_reads_as_x(np.load(tmp_path / "fortran.npy", mmap_mode="r"), tmp_path)
    assert_reads_as_x(anndata.read_h5ad(tmp_path / "csr.h5ad", backed="r"), tmp_path)
    for mode in ("r", "r+"):
        with h5py.File(tmp_path / "gzip.h5", mode) as file:
            assert_reads_as_x(file["features"], tmp_path)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.data())
def test_any_range_of_any_chunking_is_read(tmp_path_factory, data):
    path = tmp_path_factory.mktemp("chunks") / "x.zarr"
    layout = {
        "chunks": (data.draw(st.integers(20, 300)), data.draw(st.integers(3, 14))),
        "compressors": data.draw(st.sampled_from([None, "auto"])),
        "order": data.draw(st.sampled_from("CF")),
    }
    zarr.create_array(path, data=X, zarr_format=2, **layout)
    start = data.draw(st.integers(0, len(X)))
    stop = data.draw(st.integers(start, len(X)))
    np.testing.assert_array_equal(open_input(path).read(start, stop), X[start:stop])


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 30), min_size=1, max_size=70), st.integers(1, 70))
def test_the_bytes_of_a_sparse_read_cover_its_fullest_rows(counts, rows):
    matrix = sparse.csr_array(np.arange(9000) < 300 * np.array(counts)[:, None], dtype=float)
    source = open_input(matrix)
    batches = [batch for _, batch in source.batches(0, len(counts), rows)]
    assert (sparse.vstack(batches) != matrix).nnz == 0
    fullest = max(batch.nnz for batch in batches)
    assert source.read_bytes(rows) >= 12 * fullest


def test_columns_are_sorted_into_rows_in_many_buckets():
    matrix = sparse.random_array((3000, 400), density=0.3, format="csc", rng=1)
    np.testing.assert_array_equal(dense(staged(matrix, memory=1)), matrix.toarray())


def test_uncompressed_chunks_of_any_size_are_read_by_the_row(tmp_path):
    zarr.create_array(tmp_path / "x.zarr", data=X, chunks=X.shape, compressors=None)
    source = open_input(tmp_path / "x.zarr")
    assert (source.chunk_rows, source.read_bytes(10)) == (1, X[:10].nbytes)


def test_a_finished_copy_is_reused_until_the_input_changes(tmp_path):
    path, store, counts = tmp_path / "x.npy", LocalStore(tmp_path / "staged"), []
    np.save(path, X)
    for _ in range(2):
        stage(open_input(path), store, 10**8, counts.append)
    assert sum(counts) == len(X)
    np.save(path, X[:100] + 1)
    np.testing.assert_array_equal(dense(stage(open_input(path), store, 10**8, id)), X[:100] + 1)


def test_fingerprints_follow_the_values(tmp_path):
    changed = X.copy()
    changed[200, 3] += 1
    for kind in (np.array, sparse.csr_array, pd.DataFrame):
        first, same, other = (open_input(kind(x)).fingerprint() for x in (X, X.copy(), changed))
        assert first == same != other
    array = zarr.create_array(tmp_path / "x.zarr", data=X, chunks=(1, 12))
    before = open_input(tmp_path / "x.zarr").fingerprint()
    array[17] = 1
    assert open_input(tmp_path / "x.zarr").fingerprint() != before


def test_anndata_gives_ids_labels_and_genes_matched_by_name(tmp_path):
    path = tmp_path / "cells.h5ad"
    cells(obsm={"X_pca": X[:, :3]}).write_h5ad(path)
    message = refusal(open_input, path)
    assert "obsm/X_pca (230 × 3)" in message and "raw counts" in message
    reduced = open_input(path / "obsm/X_pca", TableOptions(label_column="kind"))
    assert entries(reduced.ids) == IDS and entries(reduced.labels)[:3] == ["T", "B", ""]
    assert show_columns(path / "obsm/X_pca", ["kind"], [3, 1]) == {"kind": ["T", "B"]}
    schema = open_input(path / "X").schema
    for matrix in (X, sparse.csr_matrix(X), sparse.csc_matrix(X)):
        matched = staged(cells(matrix)[:, ::-1].copy(), like=schema)
        np.testing.assert_array_equal(dense(matched), X)
        assert column_names(matched) == NAMES
    assert "g0, g1" in refusal(open_input, cells()[:, 2:], like=schema)
    assert staged(cells(obsm={"X_pca": X[:, :3]}), columns=["X_pca"]).shape == (230, 3)


def test_libsvm_keeps_the_columns_of_the_fit(tmp_path):
    fitted = staged(written(tmp_path / "fit.txt", "+1 1:2 4:1\n-1 2:3\n"))
    assert entries(fitted.labels) == [1, -1]
    narrow = staged(written(tmp_path / "new.txt", "1 2:5\n"), like=fitted.schema)
    assert dense(narrow).tolist() == [[0, 5, 0, 0]]
    wide = written(tmp_path / "wide.txt", "1 2:5 9:1\n")
    assert "9 columns" in refusal(staged, wide, like=fitted.schema)
    assert "line 3" in refusal(staged, written(tmp_path / "cut.txt", "1 1:2\n1 1:2\n1 1:2 3:"))


@pytest.mark.parametrize(
    "name", ["c.npy", "csr.npz", "contiguous.h5", "csr.h5ad", "plain.parquet", "named.tsv.gz"]
)
def test_a_truncated_or_empty_file_is_refused_by_name(name, tmp_path):
    path = tmp_path / name
    FILES[name](path)
    assert "truncated" in refusal(staged, written(path, path.read_bytes()[:-200]))
    assert f"{name} is empty" in refusal(staged, written(path, b""))


@pytest.mark.parametrize("name", ["plain.zarr", "zstd.zarr"])
@pytest.mark.parametrize("memory", [1, 10**8])
def test_a_truncated_chunk_is_refused(name, memory, tmp_path):
    FILES[name](tmp_path / name)
    chunk = tmp_path / name / "c/1/0"
    written(chunk, chunk.read_bytes()[:-20])
    assert name in refusal(staged, tmp_path / name, memory=memory)


def test_what_is_not_a_matrix_is_refused(tmp_path):
    np.savez(tmp_path / "two.npz", train=X, test=X[:9])
    np.save(tmp_path / "pickled.npy", np.array([[{}]]))
    outside = sparse.csr_array(X)
    outside.indices[5] = 12
    for data, cause in [
        (tmp_path / "absent.zarr/X", "does not exist"),
        (tmp_path / "two.npz", "test (9 × 12), train (230 × 12)"),
        (tmp_path / "two.npz/X", "It holds test, train"),
        (tmp_path / "pickled.npy", "pickled"),
        (written(tmp_path / "text.npy", "1,2\n"), "is not a .npy file"),
        (written(tmp_path / "old.mat", "MATLAB 5.0 MAT-file"), "truncated"),
        (X[0], "shape (12,)"),
        (X[:0], "empty"),
        (X.astype(complex), "not real numbers"),
        ([[1, 2], [3]], "differ in length"),
        (outside, "outside its shape"),
    ]:
        assert cause in refusal(staged, data)
    assert not (tmp_path / "absent.zarr").exists()
    assert "--label-column is for tables" in refusal(staged, X, label_column="y")


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    pd.DataFrame(X).to_excel(tmp_path / "x.xlsx")
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    assert "'tables' extra" in refusal(open_input, tmp_path / "x.xlsx")


@pytest.mark.parametrize("name", ["plain.zarr", "lists.parquet", "pandas.csv"])
def test_heavy_libraries_are_not_imported_without_need(name, tmp_path):
    FILES[name](tmp_path / name)
    script = (
        "import sys; from snugfit_storage.inputs import ingest;"
        "import snugfit_storage.labels.reading;"
        "ingest(sys.argv[1], sys.argv[2], memory=10**9);"
        "print({'zarr', 'pandas', 'h5py', 'sklearn', 'scipy', 'dask'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, tmp_path / name, tmp_path / "copy.zarr"]
    assert subprocess.check_output(command, text=True).strip() == "set()"


@pytest.fixture
def bucket(monkeypatch):
    import s3fs
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    for name, value in {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_EC2_METADATA_DISABLED": "true",
    }.items():
        monkeypatch.setenv(name, value)
    s3fs.S3FileSystem.clear_instance_cache()
    filesystem = s3fs.S3FileSystem()
    filesystem.mkdir("inputs")
    yield filesystem
    s3fs.S3FileSystem.clear_instance_cache()
    server.stop()


def test_inputs_are_read_from_s3_and_ingested_into_it(bucket, tmp_path):
    from snugfit_storage.inputs import ingest

    names = ["c.npy", "csr.npz", "csr.h5ad", "sharded.zarr", "blosc.zarr", "plain.parquet"]
    for name in [*names, "named.tsv.gz"]:
        FILES[name](tmp_path / name)
        bucket.put(str(tmp_path / name), f"inputs/{name}", recursive=True)
        np.testing.assert_array_equal(dense(staged(f"s3://inputs/{name}")), X)
    assert read_labels("s3://inputs/csr.h5ad/obs/kind", rows=len(X)).classes == ["B", "T"]
    assert "does not exist" in refusal(open_input, "s3://inputs/absent.zarr/X")
    ingest("s3://inputs/csr.h5ad/X", "s3://inputs/copy.zarr", memory=10**9)
    assert_reads_as_x("s3://inputs/copy.zarr/X", tmp_path)
    assert "holds the input" in refusal(ingest, "s3://inputs/c.npy", "s3://inputs", memory=10**9)


@pytest.mark.skipif(not FOREIGN.is_dir(), reason="the files of other tools are absent")
@pytest.mark.filterwarnings("ignore")
def test_files_of_other_tools_read_as_their_own_libraries_read_them():
    for path in FOREIGN.glob("*.zarr"):
        np.testing.assert_array_equal(dense(staged(path)), zarr.open(path, mode="r")[:])
    for path in FOREIGN.glob("*.txt"):
        np.testing.assert_array_equal(dense(staged(path)), load_svmlight_file(path)[0].toarray())
    for path in FOREIGN.glob("*.parquet"):
        frame, source = pd.read_parquet(path), staged(path)
        np.testing.assert_array_equal(dense(source), np.stack(frame["embedding"]))
        assert entries(source.ids) == frame["id"].tolist()
    for path in FOREIGN.glob("*.h5ad"):
        whole = anndata.read_h5ad(path)
        members = {"X": whole.X} | {f"obsm/{key}": value for key, value in whole.obsm.items()}
        members |= {f"layers/{key}": value for key, value in whole.layers.items() if key}
        for member, value in members.items():
            if isinstance(value, np.ndarray) or sparse.issparse(value):
                source = staged(path / member)
                np.testing.assert_array_equal(dense(source), sparse.csr_array(value).toarray())
                assert entries(source.ids) == whole.obs_names.tolist()
        for name, column in whole.obs.select_dtypes("category").items():
            shown = show_columns(path, [name], range(len(column)))[name]
            assert shown == ["" if pd.isna(value) else str(value) for value in column]

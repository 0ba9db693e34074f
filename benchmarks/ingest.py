"""Time and peak memory of `snugfit ingest` on three large inputs, beside their readers alone.

python benchmarks/ingest.py FOLDER    makes the inputs there (5 GB), unless they exist
"""

import argparse
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

BATCH_ROWS = 50_000

# Each streams the whole file through its library, and keeps nothing.
READ_CSV = """
import sys, pyarrow.csv
for batch in pyarrow.csv.open_csv(sys.argv[1]): pass
"""
READ_PARQUET = """
import sys, pyarrow.parquet
file = pyarrow.parquet.ParquetFile(sys.argv[1], buffer_size=1 << 20, pre_buffer=False)
for batch in file.iter_batches(2048): pass
"""
READ_H5AD = """
import sys, anndata
for batch in anndata.read_h5ad(sys.argv[1], backed="r").chunked_X(20_000): pass
"""


def make_csv(path: Path, scale: float, rng: np.random.Generator) -> None:
    """An id, 100 numbers with a few empty cells, and a category."""
    towns = np.array([f"town {number}" for number in range(12)])
    with path.open("wb") as file:
        start = 0
        while file.tell() < scale * 2e9:
            columns = {"id": pa.array([f"r{row}" for row in range(start, start + BATCH_ROWS)])}
            for number in range(100):
                values = rng.normal(size=BATCH_ROWS).round(6)
                columns[f"x{number}"] = pa.array(values, mask=rng.random(BATCH_ROWS) < 0.001)
            columns["town"] = pa.array(rng.choice(towns, BATCH_ROWS))
            options = pyarrow.csv.WriteOptions(include_header=not start)
            pyarrow.csv.write_csv(pa.table(columns), file, options)
            start += BATCH_ROWS


def make_parquet(path: Path, scale: float, rng: np.random.Generator) -> None:
    """768 float16 numbers a row, in two row groups of 1 GB."""
    rows = int(scale * 660_000)
    schema = pa.schema({"id": pa.string(), "embedding": pa.list_(pa.float16())})
    with pyarrow.parquet.ParquetWriter(path, schema, use_dictionary=False) as writer:
        for start in (0, rows):
            values = rng.standard_normal(rows * 768, np.float32).astype(np.float16)
            lists = pa.FixedSizeListArray.from_arrays(values, 768).cast(schema.types[1])
            ids = [f"r{row}" for row in range(start, start + rows)]
            writer.write_table(pa.table([ids, lists], schema), row_group_size=rows)


def make_h5ad(path: Path, scale: float, rng: np.random.Generator) -> None:
    """A million cells with 200 of 20,000 genes each, compressed as public atlases are."""
    import anndata
    import pandas as pd
    from scipy.sparse import csr_matrix

    rows = int(scale * 1_000_000)
    genes = np.arange(0, 20_000, 100, np.int32) + rng.integers(100, size=(rows, 200), dtype="i4")
    counts = rng.integers(1, 20, rows * 200, np.uint8).astype(np.float32)
    matrix = csr_matrix((counts, genes.ravel(), np.arange(rows + 1) * 200), (rows, 20_000))
    obs = pd.DataFrame(index=[f"cell{row}" for row in range(rows)])
    var = pd.DataFrame(index=[f"gene{column}" for column in range(20_000)])
    anndata.AnnData(matrix, obs, var).write_h5ad(path, compression="gzip", compression_opts=1)


def measure(*arguments: object) -> tuple[float, int]:
    """Seconds and peak resident bytes of a Python command, polled every 5 ms."""
    start, peak = time.perf_counter(), 0
    with psutil.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL) as child:
        while child.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, child.memory_info().rss)
            time.sleep(0.005)
        if child.returncode:
            sys.exit(f"{arguments} ended with status {child.returncode}")
    return time.perf_counter() - start, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--scale", type=float, default=1.0, help="share of the full sizes")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    cases = {
        "table.csv": (make_csv, READ_CSV),
        "embeddings.parquet": (make_parquet, READ_PARQUET),
        "cells.h5ad": (make_h5ad, READ_H5AD),
    }
    print(f"{'input':20}{'size':>9}{'reader':>9}{'ingest':>9}{'ratio':>7}{'peak':>9}")
    for name, (make, reader) in cases.items():
        path, copy = arguments.folder / name, arguments.folder / f"{name}.ingested.zarr"
        if not path.exists():
            partial = path.with_name(f"partial-{name}")
            make(partial, arguments.scale, np.random.default_rng(0))
            partial.replace(path)
        alone, _ = measure("-c", reader, path)
        seconds, peak = measure("-m", "snugfit", "ingest", path, copy, "--memory", "400MB")
        shutil.rmtree(copy)
        print(
            f"{name:20}{path.stat().st_size / 1e9:6.2f} GB{alone:7.1f} s{seconds:7.1f} s"
            f"{seconds / alone:7.2f}{peak / 1e6:6.0f} MB"
        )


if __name__ == "__main__":
    main()

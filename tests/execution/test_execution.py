from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from snugfit.execution.engine import Engine, consecutive_groups
from snugfit.execution.exchange import Exchange
from snugfit.execution.memory import cgroup_room
from snugfit.numerics.distances import DistancesTo
from snugfit.numerics.grouping import ranges_holding
from snugfit.numerics.hashing import hash_uniform, row_hashes
from snugfit.units import parse_duration, parse_size
from snugfit_storage.errors import DamagedError, SnugfitError
from snugfit_storage.store import LocalStore, MemoryStore
from snugfit_storage.store.records import load_record, save_record
from snugfit_storage.store.rowarray import RowArray

quick = settings(max_examples=40, deadline=None, derandomize=True, database=None)


@quick
@given(
    st.lists(st.lists(st.integers(0, 4), max_size=30), min_size=1, max_size=5), st.integers(1, 40)
)
def test_an_exchange_delivers_each_row_once_in_bounded_batches(keys, limit):
    exchange = Exchange(MemoryStore(), np.dtype([("origin", "i4"), ("place", "i4")]), 5)
    sent = [
        exchange.scatter(
            sender, np.array(own, int), place=np.arange(len(own)), origin=np.full(len(own), sender)
        )["sent"]
        for sender, own in enumerate(keys)
    ]
    for receiver, inbox in enumerate(exchange.inboxes(Engine.in_memory(), np.array(sent))):
        batches = [inbox.read(senders) for senders in inbox.groups(limit)]
        wanted = [
            (s, p) for s, own in enumerate(keys) for p, key in enumerate(own) if key == receiver
        ]
        assert np.concatenate(batches).tolist() == wanted
        assert all(len(batch) <= limit or len(set(batch["origin"])) == 1 for batch in batches)


def all_to_all(store, blocks, seed=0):
    """Most pieces are a few rows or none, and one for each sender is large."""
    random, exchange = np.random.default_rng(seed), Exchange(store, np.dtype([("x", "i8")]), blocks)
    keys = [np.append(random.integers(blocks, size=3 * blocks), [b] * 2000) for b in range(blocks)]
    values = [random.integers(2**60, size=len(own)) for own in keys]
    sent = [exchange.scatter(b, keys[b], x=values[b])["sent"] for b in range(blocks)]
    return exchange, np.array(sent), np.concatenate(keys), np.concatenate(values)


def test_requests_do_not_grow_with_the_square_of_the_blocks(monkeypatch):
    monkeypatch.setattr("snugfit.execution.exchange.RELAY_BYTES", 2**16)
    requests, read_into = Counter(), MemoryStore.read_into
    for blocks in (50, 200):

        def counted(*arguments, blocks=blocks):
            requests[blocks] += 1
            return read_into(*arguments)

        monkeypatch.setattr(MemoryStore, "read_into", counted)
        exchange, sent, keys, values = all_to_all(MemoryStore(), blocks)
        for inbox in exchange.inboxes(Engine.in_memory(), sent):
            np.testing.assert_array_equal(inbox.read()["x"], values[keys == inbox.block])
        assert requests[blocks] < blocks**2 / 3
    assert requests[200] <= 4**1.5 * requests[50]


def test_damage_on_the_way_through_a_relay_is_found(tmp_path):
    exchange, sent, _, _ = all_to_all(LocalStore(tmp_path), 50)
    content = bytearray((tmp_path / "7").read_bytes())
    content[0] ^= 1
    (tmp_path / "7").write_bytes(content)
    inbox = exchange.inboxes(Engine.in_memory(), sent)[np.flatnonzero(sent[7])[0]]
    assert inbox.objects[7] != 7
    with pytest.raises(DamagedError, match="corrupt"):
        inbox.read()


@quick
@given(st.lists(st.integers(0, 40), min_size=1, max_size=8), st.integers(0, 60), st.data())
def test_numbers_are_put_in_their_ranges_by_table_as_by_bisection(sizes, count, data):
    owners = np.repeat(np.arange(len(sizes) + 1), [*sizes, 1])
    numbers = np.array([data.draw(st.integers(0, len(owners) - 1)) for _ in range(count)], int)
    assert ranges_holding(np.cumsum([0, *sizes, 1]), numbers).tolist() == owners[numbers].tolist()


@quick
@given(st.lists(st.integers(0, 9), min_size=1, max_size=20), st.integers(1, 15))
def test_groups_cover_a_sequence_in_order(sizes, limit):
    groups = consecutive_groups(sizes, limit)
    assert [i for group in groups for i in range(*group)] == list(range(len(sizes)))


@quick
@given(st.integers(1, 40), st.integers(1, 9), st.data())
def test_a_row_array_indexes_like_numpy(rows, chunk_rows, data):
    values = np.arange(rows * 3, dtype=np.float32).reshape(rows, 3)
    array = RowArray.create(MemoryStore(), values.shape, values.dtype, chunk_rows)
    array.write(0, values)
    row = st.integers(-rows, rows - 1)
    index = data.draw(st.slices(rows) | row | st.lists(row, min_size=1))
    np.testing.assert_array_equal(array[index], values[index])
    np.testing.assert_array_equal(array[index, 1], values[index, 1])


@pytest.mark.parametrize("harm", ["flip", "cut", "delete"])
def test_damage_is_never_read_as_data(tmp_path, harm):
    store = LocalStore(tmp_path)
    array = RowArray.create(store / "array", (4,), np.int64, 4)
    array.write(0, np.zeros(4))
    save_record(store, "record", {"values": np.zeros(4)})
    for path in (tmp_path / "array/c.0", tmp_path / "record"):
        content = path.read_bytes()
        path.write_bytes(content[:-9] + (b"\1" + content[-8:]) * (harm == "flip"))
        if harm == "delete":
            path.unlink()
    with pytest.raises(DamagedError, match=r"c\.0"):
        array[:]
    with pytest.raises(DamagedError, match="record"):
        load_record(store, "record")


def test_a_resumed_pass_runs_only_the_tasks_without_a_receipt():
    from dataclasses import replace

    engine, calls = Engine.in_memory(), []

    def task(item):
        calls.append(item)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return {"square": item**2}

    with pytest.raises(KeyboardInterrupt):
        engine.map("squares", task, range(5))
    assert replace(engine, resumed=True).map("squares", task, range(5)).total()["square"] == 30
    assert len(calls) == 6


def test_distances_keep_their_digits_far_from_the_origin():
    points = (np.random.default_rng(0).normal(size=(3000, 50)) + 10_000).astype(np.float32)
    exact = ((points[:50, None].astype(float) - points) ** 2).sum(axis=2)
    np.testing.assert_allclose(DistancesTo(points)(points[:50]), exact, atol=1e-3)


def test_hashes_tell_small_whole_numbers_apart_and_ignore_the_sign_of_zero():
    grid = np.indices((8, 8, 8, 8)).reshape(4, -1).T.astype(np.float32)
    assert len(set(row_hashes(grid))) == len(grid)
    assert row_hashes(np.array([[0.0]])) == row_hashes(np.array([[-0.0]]))


def test_the_lottery_is_uniform_and_differs_by_seed():
    first, second = (hash_uniform(np.arange(20_000), seed) for seed in (0, 1))
    assert np.abs(np.sort(first) - np.linspace(0, 1, len(first))).max() < 0.015
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.03


@pytest.mark.parametrize(
    ("line", "folder", "limit", "stat", "none"),
    [
        ("0::/slurm/job/step", "", "memory.max", ("anon", "shmem"), "max"),
        ("0::/slurm/job/step", "", "memory.high", ("anon", "shmem"), "max"),
        (
            "4:memory:/slurm/job/step",
            "memory",
            "memory.limit_in_bytes",
            ("total_rss", "total_shmem"),
            str(2**63),
        ),
    ],
)
def test_a_limit_on_a_parent_control_group_counts(tmp_path, line, folder, limit, stat, none):
    job = tmp_path / folder / "slurm/job"
    (job / "step").mkdir(parents=True)
    (job / "step" / limit).write_text(none)
    (job / limit).write_text("1000\n")
    (job / "memory.stat").write_text(f"file 700\n{stat[0]} 60\n{stat[1]} 40\n")
    (tmp_path / "cgroup").write_text(f"1:cpu:/other\n{line}\n")
    assert min(cgroup_room(tmp_path / "cgroup", tmp_path)) == 900


def test_sizes_and_durations_read_as_people_write_them():
    sizes = [parse_size(text, "--memory") for text in ("500MB", "500 mb", "0.5G", 5e8, "1MiB")]
    assert sizes == [5 * 10**8] * 4 + [2**20]
    assert [parse_duration(text, "--time") for text in ("40s", "10min", "2h", 5)] == [
        40,
        600,
        7200,
        5,
    ]
    for text in ("500", "lots", "-1GB", "0MB"):
        with pytest.raises(SnugfitError, match="--memory"):
            parse_size(text, "--memory")

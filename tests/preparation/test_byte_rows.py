import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cases import fit, many_digits
from snugfit.preparation.byte_rows import MOST_TURN, ByteProjection, on_grid
from snugfit.preparation.scaling import NONE, DenseScaling


def unit_directions(random, columns):
    directions = random.normal(random.normal(size=4), size=(columns, 4))
    return directions / np.linalg.norm(directions, axis=0)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.integers(2, 3072), st.sampled_from([np.uint8, np.int8]))
def test_single_precision_is_exact_even_for_the_rows_with_the_largest_sums(seed, columns, dtype):
    random, limits = np.random.default_rng(seed), np.iinfo(dtype)
    wanted = unit_directions(random, columns)
    directions = on_grid(wanted)
    assert np.linalg.norm(directions - wanted, axis=0).max() < MOST_TURN
    extreme = np.where(np.vstack([directions.T > 0, directions.T < 0]), limits.max, limits.min)
    rows = np.vstack([extreme, random.integers(limits.min, limits.max, (9, columns))]).astype(dtype)
    scaling = DenseScaling(False, rows[-1].astype(float), NONE, np.full(columns, 1 / 256))
    found = ByteProjection.of(scaling, directions)(rows)
    np.testing.assert_array_equal(found, scaling(rows) @ directions)


def test_directions_of_very_wide_rows_stay_as_they_are_and_take_double_precision():
    directions = unit_directions(np.random.default_rng(0), 50_000)
    np.testing.assert_array_equal(on_grid(directions), directions)
    scaling = DenseScaling(False, np.zeros(50_000), NONE, np.ones(50_000))
    assert ByteProjection.of(scaling, directions) is None


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_bytes_give_the_same_bits_as_wider_numbers(monkeypatch, dtype):
    values, seen, project = many_digits(1500)[0], [], ByteProjection.__call__

    def watched(projection, rows):
        seen.append(len(rows))
        return project(projection, rows)

    monkeypatch.setattr(ByteProjection, "__call__", watched)
    of_bytes, of_wider = fit(values), fit(values.astype(dtype))
    assert sum(seen) == len(values)
    np.testing.assert_array_equal(of_bytes.virtual_samples[:], of_wider.virtual_samples[:])

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from snugfit.numerics.distances import DistancesTo, padded
from snugfit.numerics.grouping import sorted_runs


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 9) | st.integers(0, 2**36), max_size=60))
def test_sorted_runs_agree_with_numpy(keys):
    keys = np.array(keys, np.int64)
    order, distinct, starts = sorted_runs(keys)
    values, counts = np.unique(keys, return_counts=True)
    np.testing.assert_array_equal(order, np.argsort(keys, kind="stable"))
    np.testing.assert_array_equal(distinct, values)
    np.testing.assert_array_equal(starts, np.cumsum([0, *counts]))


@pytest.mark.parametrize("offset", [0, 1, 3, 100, 1e4])
@pytest.mark.parametrize("outliers", [0, 2])
def test_distances_keep_their_digits_wherever_the_targets_lie(offset, outliers):
    points = np.random.default_rng(0).normal(offset, 1, (300, 20)).astype(np.float32)
    rows, targets = points[:100], points[100:].copy()
    targets[:outliers] = 1e6
    distances, exact = DistancesTo(targets), cdist(rows, targets, "sqeuclidean")
    np.testing.assert_allclose(distances(rows), exact, rtol=1e-5)
    np.testing.assert_allclose(distances.of_padded(padded(rows, rows.dtype)), exact, rtol=1e-5)

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mrsynth.preprocessing.slabs import cell_centres, cell_edges, polynomial_means, resampling


@given(st.integers(1, 12), st.integers(1, 7), st.integers(0, 99))
def test_thin_cells_average_back_whatever_the_detail(count, parts, seed):
    thick, thin = cell_edges(3, count, parts), cell_edges(3, count * parts, 1)
    means, *detail = np.random.default_rng(seed).normal(size=(4, count))
    orders = polynomial_means(thick, thin, 3)[1:]
    values = resampling(thick, thin) @ means + sum(map(np.matmul, orders, detail))
    np.testing.assert_allclose(values.reshape(count, parts).mean(axis=1), means, atol=1e-4)


@given(st.floats(0.3, 8), st.floats(0.5, 5))
def test_a_ramp_stays_a_ramp_in_its_place(known_mm, wanted_mm):
    known, wanted = cell_edges(10, round(200 / known_mm), known_mm), cell_edges(10, round(40 / wanted_mm), wanted_mm)
    np.testing.assert_allclose(resampling(known, wanted) @ cell_centres(known), cell_centres(wanted), atol=2e-3)


def test_cells_beyond_the_known_ones_are_empty():
    values = resampling(cell_edges(0, 2, 2.0), cell_edges(0, 7, 1.0)) @ [5, 5]
    np.testing.assert_allclose(values, [0, 5, 5, 5, 5, 5, 0], atol=1e-5)

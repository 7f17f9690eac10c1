import numpy as np
import pytest

from mrsynth.preprocessing.slabs import cell_centres, cell_edges
from mrsynth.synthesis.scalp import Scalp


def radii(edges):
    return np.linalg.norm(np.meshgrid(*map(cell_centres, edges), indexing="ij"), axis=0)


@pytest.mark.parametrize(("step", "spacing"), [(4, 1), (6, 1), (6, 2)])
def test_a_ball_loses_its_stairs_and_its_cavity_stays_as_it_is(step, spacing):
    thick = (cell_edges(36, 72 // step, step), cell_edges(0, 144, 1), cell_edges(0, 144, 1))
    thin = (cell_edges(36, 72 // spacing, spacing), *[cell_edges(0, 144 // spacing, spacing)] * 2)
    head, radius = radii(thick) < 64, radii(thin)
    before = (radii((thick[0], *thin[1:])) < 64).repeat(step // spacing, axis=0).astype(np.float32)
    before[radius < 52] = np.random.default_rng(0).random((radius < 52).sum())
    after = before.copy()
    Scalp.of(head, radii(thick) < 54, thick).smooth(after, thin, spacing)
    skin = (np.abs(radius - 64) < 0.3) & (np.abs(cell_centres(thin[0]) - 45) < 12)[:, None, None]
    assert after[skin].std() < 0.4 * before[skin].std()
    assert np.array_equal(after[radius < 52], before[radius < 52])
    assert after.sum() == pytest.approx(before.sum(), rel=0.02)

import math
import re

import numpy as np
import SimpleITK as sitk

from mrsynth.reporting import html
from mrsynth.reporting.pictures import CAPTION_PIXELS, SYNTHESIS_PIXELS, synthesis_picture
from mrsynth.reporting.plots import MOST_POINTS, line_plot
from mrsynth.reporting.tables import aligned
from mrsynth.volumes.provenance import Provenance, mark_synthetic
from Testing.support.models import phantom_image


def test_text_stays_text_in_every_part_of_a_page():
    text = '"><script>\udcff'
    parts = [html.heading(text), html.link(text, text), html.table(([], [[text]]))]
    parts.append(html.figure(text, line_plot({text: [(0, 1)], "other": []}, text, text)))
    page = html.page(text, [text], *parts, refresh_seconds=30).encode()
    assert (page.count(b"<script>"), page.count(b'"refresh"')) == (1, 1)


def test_a_long_curve_is_thinned_keeps_its_end_and_skips_what_is_not_finite():
    curve = [(0.0, math.nan), *((float(x), 1 / x) for x in range(1, 5000))]
    plot = line_plot({"loss": curve}, "Iteration", "loss")
    points = re.search(r'points="([^"]*)"', plot)[1].split()
    assert MOST_POINTS / 2 < len(points) <= MOST_POINTS
    assert "nan" not in plot
    assert points[0] in line_plot({"loss": [curve[1], curve[-1]]}, "Iteration", "loss")


def test_columns_are_aligned():
    assert aligned([["a", None], ["long", 0.123456]]) == ["a     -", "long  0.1235"]


def test_a_result_on_another_grid_is_pictured_where_its_source_is():
    source = phantom_image("t2")
    result = sitk.BinShrink(source, (2, 2, 1))
    mark_synthetic(result, Provenance("some", "0", "t2"))
    pixels = np.asarray(synthesis_picture(source, [result, None]).convert("L"))[CAPTION_PIXELS:-CAPTION_PIXELS]
    left, right = pixels[:, :SYNTHESIS_PIXELS], pixels[:, SYNTHESIS_PIXELS:]
    assert np.corrcoef(left.ravel(), right.ravel())[0, 1] > 0.99

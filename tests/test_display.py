import re

import numpy as np
import pandas as pd
import pytest
import torch

from fslib.report import charts, display
from fslib.scores import Scores


@pytest.fixture
def shown(monkeypatch):
    items = []
    monkeypatch.setattr(display, "display", items.append)
    return items


def draw(height):
    return charts.bars({"one": torch.tensor([height])}, "x", "y")


def test_in_jupyter_moving_the_slider_redraws_the_picture(shown, monkeypatch):
    monkeypatch.delenv("FSLIB_SITE", raising=False)
    display.explore(draw, "height", [0.1, 0.9], "A bar.")
    slider, picture = shown[0].children
    before = picture.value
    slider.value = 0.9
    assert picture.value != before and 'alt="A bar."' in picture.value


def test_on_the_site_every_frame_is_drawn_and_one_is_visible(shown, monkeypatch):
    monkeypatch.setenv("FSLIB_SITE", "1")
    display.explore(draw, "height", [0.1, 0.5, 0.9], "A bar.", start=1)
    frames = shown[0].data.split("<img")[1:]
    assert [" hidden>" in frame for frame in frames] == [True, False, True]
    assert len({frame.partition(" alt=")[0] for frame in frames}) == 3


def test_groups_of_rows_get_headings_and_names_stay_text(shown):
    index = pd.MultiIndex.from_tuples([("<tr>", "a"), ("<tr>", "b"), ("other", "a")])
    display.show(pd.DataFrame({"x": [1.0, 2.0, 3.0]}, index), "Groups.")
    body = shown[0].data.partition("<tbody>")[2].partition("</table>")[0]
    rows = [re.sub("<[^>]*>", " ", row).split() for row in body.split("</tr>")[:-1]]
    assert rows == [["&lt;tr&gt;"], ["a", "1.00"], ["b", "2.00"], ["other"], ["a", "3.00"]]


@pytest.mark.parametrize(
    "values, words",
    [([2, 2.1], "a gain of 2.05"), ([-2, -2.1], "a loss of 2.05"), ([-1, 2], "no clear change")],
)
def test_a_verdict_follows_the_interval(values, words):
    assert display.verdict(Scores(np.array(values, float))).startswith(words)

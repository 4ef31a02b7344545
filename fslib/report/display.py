"""Putting figures, tables, computed sentences and explorers on a page."""

import base64
import io
import os
import re
import warnings
from collections.abc import Callable, Sequence
from html import escape
from typing import Any

import pandas as pd
from IPython.display import HTML, Markdown, display
from matplotlib.figure import Figure

from fslib.records import Record
from fslib.report.style import styled
from fslib.report.tables import comparison, legend, origin
from fslib.scores import Scores


def say(text: str) -> None:
    """Show a paragraph of Markdown, so that its numbers can be computed."""
    display(Markdown(" ".join(text.split())))


def verdict(gain: Scores) -> str:
    """A paired difference in words that stay true whatever it turns out to be."""
    if gain.mean > gain.ci95:
        return f"a gain of {gain} points"
    if gain.mean < -gain.ci95:
        return f"a loss of {-gain.mean:.2f} ± {gain.ci95:.2f} points"
    return f"no clear change ({gain:+} points)"


@styled
def _img(figure: Figure, alt: str, attributes: str = "") -> str:
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a name in another script
        figure.savefig(file, format="webp", dpi=130, pil_kwargs={"quality": 92})
    source = "data:image/webp;base64," + base64.b64encode(file.getvalue()).decode()
    width = round(100 * figure.get_figwidth())
    return f'<img src="{source}" alt="{escape(alt)}" width="{width}" {attributes}>'


def _table(table: pd.DataFrame) -> str:
    """Of two levels of row labels the outer becomes headings, so that a phone has room for both."""
    starts = {}
    if table.index.nlevels == 2:
        groups = table.index.get_level_values(0).astype(str)
        starts = {i: name for i, name in enumerate(groups) if i == 0 or name != groups[i - 1]}
        table = table.droplevel(0).rename_axis(index=None)
    plain = table.to_html(border=0, float_format="{:.2f}".format, justify="left")
    head, tag, body = plain.partition("<tbody>")
    space, *rows = body.split("<tr>")
    html = head + tag + space
    for i, row in enumerate(rows):
        if i in starts:
            heading = f'<th colspan="{1 + table.shape[1]}"><span>{escape(starts[i])}</span></th>'
            html += f'<tr class="group">{heading}</tr>'
        html += "<tr>" + row
    html = re.sub(r"<td>(?=[^<]{28})", '<td class="words">', html)
    for joint in (" ± ", " / ", " *<"):  # a result never breaks across lines
        html = html.replace(joint, joint.replace(" ", "&nbsp;"))
    return f'<div class="scroll">{html}</div>'


def _captioned(body: str, caption: str) -> HTML:
    # The two classes keep MathJax away, on the site and in JupyterLab, from any dollar signs.
    return HTML(
        f'<figure class="fslib tex2jax_ignore mathjax_ignore">{body}'
        f"<figcaption>{escape(caption)}</figcaption></figure>"
    )


def show(item: Figure | pd.DataFrame, caption: str, record: Record | None = None) -> None:
    """Show a figure or a table. The caption is also the alt text, and gains a record's origin."""
    body = _img(item, caption) if isinstance(item, Figure) else _table(item)
    display(_captioned(body, f"{caption} {origin(record)}" if record else caption))


def show_record(record: Record, **where: object) -> None:
    """Show a record's test cells beside the paper's."""
    show(comparison(record, **where), legend(record, **where), record)


def explore(
    draw: Callable[[Any], Figure], label: str, values: Sequence[Any], caption: str, start: int = 0
) -> None:
    """A slider over ``values`` that redraws a figure.

    In Jupyter it is a widget. The site has no kernel, so there every frame is drawn beforehand.
    """
    if os.environ.get("FSLIB_SITE") != "1":
        import ipywidgets

        slider = ipywidgets.SelectionSlider(options=values, index=start, description=label)
        slider.style.description_width = "initial"
        picture = ipywidgets.HTML()

        def redraw(*_: object) -> None:
            picture.value = _captioned(_img(draw(slider.value), caption), caption).data

        slider.observe(redraw, "value")
        redraw()
        display(ipywidgets.VBox([slider, picture]))
        return
    frames = [
        _img(draw(v), caption, f'data-value="{escape(str(v))}"' + " hidden" * (i != start))
        for i, v in enumerate(values)
    ]
    script = (
        "this.closest('figure').querySelectorAll('img').forEach((frame, i) => {"
        "frame.hidden = i != this.value;"
        "if (!frame.hidden) this.nextElementSibling.value = frame.dataset.value; })"
    )
    control = (
        f'<label>{escape(label)} <input type="range" min="0" max="{len(values) - 1}" '
        f'value="{start}" autocomplete="off" oninput="{script}">'
        f"<output>{escape(str(values[start]))}</output></label>"
    )
    display(_captioned(control + "".join(frames), caption))

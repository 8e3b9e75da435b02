"""report.html opened as a file in Chromium, and read as a person would read it."""

import contextlib
import importlib.util
import os
import shutil

import numpy as np
import pytest

_PLACE = """([id, x, y, axis]) => {
  const chart = document.getElementById(id);
  chart.scrollIntoView({ block: "center" });
  const box = chart.getBoundingClientRect(), { xaxis, [axis]: yaxis } = chart._fullLayout;
  return [box.x + xaxis._offset + xaxis.d2p(x), box.y + yaxis._offset + yaxis.d2p(y)];
}"""
_CELLS = """async ([columns, rows]) => {
  const chart = document.getElementById("heatmap"), { xaxis, yaxis } = chart._fullLayout;
  const paper = new OffscreenCanvas(chart.clientWidth, chart.clientHeight).getContext("2d");
  paper.imageSmoothingEnabled = false;
  for (const layer of chart.querySelectorAll(".heatmaplayer image")) {
    const image = Object.assign(new Image(), { src: layer.href.baseVal });
    await image.decode();
    paper.drawImage(image, ...["x", "y", "width", "height"].map((key) => layer[key].baseVal.value));
  }
  const { data, width } = paper.getImageData(0, 0, chart.clientWidth, chart.clientHeight);
  const pixels = new Uint32Array(data.buffer);
  const at = (i) => Math.floor(yaxis.d2p(Math.floor(i / columns))) * width
    + Math.floor(xaxis.d2p(i % columns));
  return Array.from({ length: rows * columns }, (_, i) => pixels[at(i)]).join();
}"""


@contextlib.contextmanager
def chromium():
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    if not (os.environ.get("CI") or (executable and importlib.util.find_spec("playwright"))):
        pytest.skip("needs Chromium and the dev extra")
    assert executable, "CI must have Chromium"
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


class Page:
    """`problems` gathers console errors, and requests for anything but the file and its status."""

    def __init__(self, browser, path):
        self.tab, self.problems, url = browser.new_page(), [], path.absolute().as_uri()
        note, own = self.problems.append, (url, "data:", "blob:", "about:")
        own += (f"{path.absolute().parent.as_uri()}/store/status.js",)
        self.tab.set_default_timeout(60_000)
        self.tab.on("console", lambda m: m.type in ("error", "warning") and note(m.text))
        self.tab.on("pageerror", lambda error: note(error.stack))
        self.tab.on("request", lambda request: request.url.startswith(own) or note(request.url))
        self.tab.goto(url)

    def text(self, selector="body"):
        return self.tab.inner_text(selector)

    def texts(self, selector):
        return self.tab.locator(selector).all_text_contents()

    def charts(self):
        drawn = ".chart:has(.scatterlayer path, .heatmaplayer image)"
        return self.tab.eval_on_selector_all(drawn, "nodes => nodes.map(node => node.id)")

    def column(self, name):
        place = self.texts("#table th").index(name) + 1
        return self.texts(f"#table td:nth-child({place})")

    def key(self, chart):
        return self.texts(f"section:has(#{chart}) .key li")

    def note(self, chart):
        return self.text(f"section:has(#{chart}) .note")

    def traces(self, chart):
        """What Plotly was given to draw."""
        script = "id => JSON.parse(JSON.stringify(document.getElementById(id).data))"
        return self.tab.evaluate(script, chart)

    def outline(self):
        """The column and row of the heatmap's outlined cell."""
        (box,) = self.tab.evaluate("document.getElementById('heatmap').layout.shapes")
        return round((box["x0"] + box["x1"]) / 2), round((box["y0"] + box["y1"]) / 2)

    def cell_colours(self, columns, rows):
        """[rows, columns, 4]: the RGBA that is painted in the middle of each cell."""
        pixels = np.array(self.tab.evaluate(_CELLS, [columns, rows]).split(","), "<u4")
        return pixels.view(np.uint8).reshape(rows, columns, 4).astype(int)

    def point_at(self, chart, x, y, axis="yaxis"):
        """Moves the mouse there, and returns the hover's text."""
        self.tab.mouse.move(0, 0)
        self.tab.wait_for_selector("#hover", state="hidden")
        self.tab.mouse.move(*self.tab.evaluate(_PLACE, [chart, x, y, axis]))
        self.tab.wait_for_selector("#hover")
        return self.text("#hover")

    def choose(self, result):
        self.tab.select_option("#result", result)

    def filter(self, query):
        """Returns what the page says is wrong with it."""
        self.tab.fill("#filter", query)
        self.tab.wait_for_selector("body[aria-busy=false]")
        return self.tab.text_content("#filter-error")

    def save(self, chart):
        """The SVG that the chart's camera downloads."""
        with self.tab.expect_download() as download:
            self.tab.hover(f"#{chart}")
            self.tab.click(f"#{chart} .modebar-btn")
        return download.value.path().read_text("utf-8")

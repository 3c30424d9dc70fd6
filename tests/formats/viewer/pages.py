"""What a reader sees and does in the viewer."""

import pytest

NAME_WIDTH = 230  # of the timeline's first column

_CELLS = """() => {
    const flame = document.querySelector(".shown .flame") ?? document.querySelector(".flame");
    const [view, sheet] = [flame, flame.firstChild].map(each => each.getBoundingClientRect());
    return Array.from(flame.querySelectorAll(".cell"), cell => {
        const { left, top, width, height } = cell.getBoundingClientRect();
        return {
            label: cell.firstChild?.textContent ?? "", text: cell.textContent, classes: [...cell.classList],
            x: left + width / 2, y: top + height / 2, share: (width + 1) / sheet.width,
            in_view: top >= view.top - 1 && top + height <= view.bottom + 1,
            colour: getComputedStyle(cell).backgroundColor,
        };
    }).sort((a, b) => a.y - b.y || a.x - b.x);
}"""
_READY = 'document.querySelector("#matched") && document.querySelector("#status")?.textContent != "Loading…"'


class View:
    """A flamegraph, in an SVG file or in the report."""

    def __init__(self, page, path, address=""):
        self.page, self.path = page, path
        page.goto(path.as_uri() + (address and f"#{address}"))
        self._wait()

    def _wait(self):
        self.page.wait_for_function(f"() => {_READY}")
        self.settle()

    def settle(self):
        """Wait until a scroll or a resize has been drawn."""
        self.page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")

    def reload(self):
        self.page.reload()
        self._wait()

    def back(self):
        self.page.evaluate("new Promise(done => { onhashchange = () => done(); history.back(); })")

    def resize(self, width, height=800):
        self.page.set_viewport_size({"width": width, "height": height})
        self.settle()

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def click(self, selector, count=1):
        """At the place where the element is now, whatever comes to lie there."""
        script = "each => (each.scrollIntoView({block: 'nearest'}), each.getBoundingClientRect().toJSON())"
        area = self.page.locator(selector).first.evaluate(script)
        self.page.mouse.click(
            area["x"] + area["width"] / 2, area["y"] + area["height"] / 2, click_count=count
        )

    def text(self, selector):
        return self.page.evaluate("selector => document.querySelector(selector).textContent", selector)

    def search(self, text):
        """Returns what is said of the matches."""
        self.page.fill("#search", text)
        return self.text("#matched")

    def cells(self):
        """Those in view, row by row."""
        return [cell for cell in self.page.evaluate(_CELLS) if cell["in_view"]]

    def labels(self, with_class="cell"):
        return [cell["label"] for cell in self.cells() if with_class in cell["classes"]]

    def cell(self, label):
        return next(cell for cell in self.cells() if cell["label"].startswith(label))

    def share(self, label):
        return pytest.approx(self.cell(label)["share"], abs=0.002)

    def point(self, label):
        cell = self.cell(label)
        return cell["x"], cell["y"]

    def open(self, label):
        self.page.mouse.click(*self.point(label))

    def tooltip(self, point=None):
        if point:
            self.page.mouse.move(*(self.point(point) if isinstance(point, str) else point))
        script = """() => {
            const tooltip = document.getElementById("tooltip");
            return tooltip.hidden ? null : Array.from(tooltip.children, line => line.textContent);
        }"""
        return self.page.evaluate(script)


class Report(View):
    @property
    def samples(self):
        return int(self.text("#status").split()[0].replace(",", ""))

    @property
    def focus(self):
        """The table or tab that has the focus, and the text of the element."""
        script = "[document.activeElement.closest('[id]').id, document.activeElement.textContent]"
        return tuple(self.page.evaluate(script))

    def tab(self, name):
        self.click(f"[data-tab={name}]")

    def rows(self, holder, which="tr"):
        script = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
        return self.page.eval_on_selector_all(f"{holder} tbody {which}", script)

    def is_in_view(self, selector):
        script = """each => {
            const { left, top, height } = each.getBoundingClientRect();
            return each.contains(document.elementFromPoint(left + 20, top + height / 2));
        }"""
        return self.page.eval_on_selector(selector, script)

    def track(self, across, y):
        """The point of the timeline at a fraction of the time, `y` pixels down. Left of 0 are the names."""
        area = self.page.eval_on_selector("#tracks canvas", "each => each.getBoundingClientRect().toJSON()")
        return area["x"] + NAME_WIDTH + across * (area["width"] - NAME_WIDTH), area["y"] + y

    def drag(self, start, end):
        self.page.mouse.move(*self.track(start, 5))
        self.page.mouse.down()
        self.page.mouse.move(*self.track(end, 5))
        self.page.mouse.up()

    def colour(self, point):
        """Of the timeline."""
        script = """(canvas, [x, y]) => {
            const { left, top } = canvas.getBoundingClientRect();
            const [red, green, blue] = canvas.getContext("2d").getImageData(x - left, y - top, 1, 1).data;
            return `rgb(${red}, ${green}, ${blue})`;
        }"""
        return self.page.eval_on_selector("#tracks canvas", script, list(point))

    def state(self, point):
        """What the legend says of the timeline's colour there."""
        script = (
            "keys => keys.map(key => [getComputedStyle(key.firstChild).backgroundColor, key.textContent])"
        )
        return dict(self.page.eval_on_selector_all("#state-legend > span", script)).get(self.colour(point))

"""The address is always the screen: after any steps, a fresh load of it shows the same."""

import os
import random

from rbsample.profile.frames import Frame
from tests.formats.viewer.pages import View
from tests.support.profiles import INDEX, QUERY, RACK, TOTAL, add, operation, server, tagged

STEPS = int(os.environ.get("RBSAMPLE_VIEWER_STEPS", "30"))

# All that is drawn, but for what an address leaves out: scrolling, the focus and what it points at.
_SCREEN = """() => {
    const shown = selector => [...document.querySelectorAll(selector)].filter(
        each => each.checkVisibility({checkVisibilityCSS: true}));
    const state = each => [
        each.textContent, each.value, each.checked, each.ariaSelected, each.ariaSort, each.ariaDisabled,
        each.ariaExpanded,
    ].join();
    const place = cell => [cell.parentNode.style.top, cell.style.left, cell.style.width, cell.className];
    return {
        controls: shown("select, input, .bar button, .caption, #matched, #status, #axis, #empty").map(state),
        tables: shown("th, tr, aside h2, aside p, #findings button, #findings p").map(state),
        boxes: shown(".cell").map(cell => [...place(cell), cell.textContent].join()).sort(),
        theme: getComputedStyle(document.getElementById("page")).backgroundColor,
    };
}"""
# Clicks the element of a kind that a fraction picks. It returns false if there is none.
_CLICK = """([selector, fraction]) => {
    const all = [...document.querySelectorAll(selector)].filter(
        each => each.checkVisibility({checkVisibilityCSS: true}));
    const chosen = all[Math.floor(fraction * all.length)];
    if (chosen?.options) {
        chosen.selectedIndex = Math.floor(fraction * 1000) % chosen.options.length;
        chosen.dispatchEvent(new Event("change"));
    } else chosen?.click();
    return Boolean(chosen);
}"""
_COUNT_HISTORY = """() => {
    window.stepsBack = 0;
    history.pushState = (...values) => (stepsBack++, History.prototype.pushState.apply(history, values));
}"""
_CLICKABLE = [
    *(".cell", ".cell", ".fold", "#tabs button", "#tabs button", "tr[tabindex]", "tr[tabindex]", "th button"),
    *("select", "[type=checkbox]", ".chip", ".bar button:not(.keys)", "aside button", "#theme"),
    "#findings button",
]
_SEARCHES = ["", "", "order", "Layer", "sleep|pop", "order.rb:12", "#1", QUERY, "nothing"]
_KEYS = ["Backspace", "-", "n", "N", "Escape", "ArrowDown"]


def busy_server():
    profile, layers = server(), [Frame(f"Layer{n}#call", RACK.path, 30 + n) for n in range(6)]
    with operation(profile, "orders#show", "GET /orders/8", 1):
        add(profile, [*layers, INDEX, TOTAL], 40, 1)
        add(profile, [*layers, INDEX], 20, 1)
    return tagged(profile)


def walk(view, chance, has_timeline):
    """Takes random steps, and yields after each."""
    page = view.page
    page.evaluate(_COUNT_HISTORY)
    for _ in range(STEPS):
        kind = chance.random()
        if kind < 0.12 and page.evaluate("stepsBack"):
            view.back()
            step = page.evaluate("stepsBack--, 'back'")
        elif kind < 0.25:
            view.search(step := chance.choice(_SEARCHES))
            page.evaluate("document.activeElement.blur()")
        elif kind < 0.4:
            view.press(step := chance.choice(_KEYS))
        elif kind < 0.5 and has_timeline and page.is_visible("#tracks"):
            step = chance.uniform(-0.1, 1), chance.uniform(60, 110)
            view.drag(step[0], chance.random()) if kind < 0.43 else page.mouse.click(*view.track(*step))
        else:
            while not page.evaluate(_CLICK, [step := chance.choice(_CLICKABLE), chance.random()]):
                pass
        yield step


def test_random_steps_show_what_a_fresh_load_of_the_address_shows(view_of, page):
    view, steps, screens = view_of(busy_server()), [], []
    for step in walk(view, random.Random(STEPS), view.path.suffix == ".html"):
        view.settle()
        steps.append(step)
        screens.append((page.evaluate("location.hash.slice(1)"), page.evaluate(_SCREEN)))
    fresh = {}
    for number, (address, screen) in enumerate(screens):
        if address not in fresh:
            page.goto("about:blank")
            View(page, view.path, address)
            fresh[address] = page.evaluate(_SCREEN)
        assert screen == fresh[address], (address, steps[: number + 1])
    assert len(fresh) > STEPS / 10

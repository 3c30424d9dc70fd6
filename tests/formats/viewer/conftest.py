"""Every test here that takes `page` runs in Chromium, or under `ci/test --firefox` in Firefox."""

import os

import pytest

from tests.formats.viewer.pages import Report, View
from tests.support.browser import launched, watched_page
from tests.support.profiles import render


@pytest.fixture(scope="module", params=[os.environ.get("RBSAMPLE_TEST_BROWSER", "chromium")])
def window(request):
    """One for a whole module, since Firefox takes a second to open each."""
    with launched(request.param) as browser:
        yield watched_page(browser)


@pytest.fixture
def page(window):
    page, problems = window
    page.set_default_timeout(20_000)
    page.set_viewport_size({"width": 1280, "height": 800})
    page.mouse.move(1, 1)
    problems.clear()
    yield page
    assert not problems


@pytest.fixture
def report_of(page, tmp_path):
    def report_of(profile, selection=None, address="", **options):
        (tmp_path / "report.html").write_bytes(render(profile, "html", selection, **options))
        return Report(page, tmp_path / "report.html", address)

    return report_of


@pytest.fixture
def svg_of(page, tmp_path):
    def svg_of(profile, selection=None, address="", **options):
        (tmp_path / "flame.svg").write_bytes(render(profile, "flamegraph", selection, **options))
        return View(page, tmp_path / "flame.svg", address)

    return svg_of


@pytest.fixture(params=["svg", "html"])
def view_of(request, svg_of, report_of):
    """The flamegraph viewer, in each kind of file that has it."""
    return svg_of if request.param == "svg" else report_of

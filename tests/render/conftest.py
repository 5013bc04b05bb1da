"""One browser for each file's tests."""

import pytest
from support.browser import chromium, find_chromium, visit

from inferdyno.measuring.summary import write_page


@pytest.fixture(scope="module")
def browser():
    if find_chromium() is None:
        pytest.skip("no Chromium or Chrome on PATH")
    with chromium() as started:
        yield started


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a page, or one of runs. The test fails on any console error, dialog or request."""
    visits = []

    def opened(page, **screen):
        if isinstance(page, list):
            write_page(page, page := tmp_path / f"report{len(visits)}.html")
        visits.append(visit(browser, page, **screen))
        visits[-1].settle()
        return visits[-1]

    yield opened
    for one in visits:
        one.page.close()
        assert one.faults == []

"""Opens a report in the system's headless Chromium, and records what it should never do."""

import os
import shutil
from contextlib import contextmanager
from dataclasses import dataclass, field

from playwright.sync_api import Page, sync_playwright

_NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")


@dataclass(frozen=True)
class Visit:
    page: Page
    faults: list[str] = field(default_factory=list)
    """Console errors and warnings, exceptions, dialogs, and requests for anything but the page."""

    def settle(self):
        """It looks on every frame, whereas `wait_for_selector` looks only twice a second."""
        self.page.wait_for_function("() => document.body.dataset.state == 'ready'", timeout=120_000)

    def saved(self, button):
        """The bytes of the file that a click on `button` saves."""
        with self.page.expect_download() as download:
            button.click()
        return download.value.path().read_bytes()


def find_chromium():
    return next(filter(None, map(shutil.which, _NAMES)), None)


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=find_chromium(),
            # Chromium refuses to start its sandbox as root.
            chromium_sandbox=not hasattr(os, "geteuid") or os.geteuid() != 0,
            args=["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"],
        )
        try:
            yield browser
        finally:
            browser.close()


def visit(browser, path, *, width=1280, scheme="light", touch=False, view=""):
    """Returns once the tables are there. `settle` waits for the charts. `view` follows the `#`."""
    screen = {"viewport": {"width": width, "height": 900}, "color_scheme": scheme}
    page = browser.new_page(**screen, has_touch=touch, is_mobile=touch)
    found, address = Visit(page), path.as_uri()
    own = (address, "blob:")
    record = found.faults.append
    page.on("console", lambda m: m.type in ("error", "warning") and record(m.text))
    page.on("pageerror", lambda error: record(str(error)))
    page.on("dialog", lambda dialog: (record(f"dialog {dialog.message}"), dialog.dismiss()))
    page.on("request", lambda request: request.url.startswith(own) or record(request.url))
    page.goto(f"{address}#{view}" if view else address)
    return found


def column(table, title):
    """The texts under a heading, on the table's current page."""
    index = table.locator("th").all_text_contents().index(title)
    return table.locator(f"td:nth-child({index + 1})").all_text_contents()

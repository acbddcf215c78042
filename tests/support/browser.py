"""The Prefect UI in headless Chromium."""

import contextlib
import shutil

import pytest
from playwright.sync_api import sync_playwright

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextlib.contextmanager
def signed_in(server, url, height=1000):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not chromium:
        pytest.fail("These tests need Chromium on PATH.")
    with sync_playwright() as playwright:
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=chromium, args=[*QUIET, only_loopback])
        page = browser.new_page(viewport={"width": 1280, "height": height})
        page.set_default_timeout(90_000)
        page.goto(url)
        page.locator("input[type=password]").fill(server.password)
        page.keyboard.press("Enter")
        page.locator("input[type=password]").wait_for(state="detached")
        yield page
        browser.close()


def press(button, url):
    """The reply to the request that a button sends."""
    with button.page.expect_response(url) as sent:
        button.click()
    assert sent.value.ok, sent.value.text()
    return sent.value.json()

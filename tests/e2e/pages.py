"""Fixtures for the tests of the exported page, which conftest.py offers to all."""
import pytest

import export_cases as cases
from harness import ringside


@pytest.fixture(scope="module")
def driver():
    from browser import chromium  # Selenium is needed only here.

    with chromium() as started:
        yield started


@pytest.fixture
def visit(driver):
    """Opens a file. Afterwards it must have raised nothing, and asked for nothing but itself."""
    from browser import Page

    pages = []

    def check():
        for page in pages[-1:]:
            assert page.problems() == []
            assert {url.partition("#")[0] for url in page.requests()} - {"data:,"} == {page.url}

    def open_page(path="page.html", **window):
        check()
        pages.append(Page(driver, path, **window))
        return pages[-1]

    yield open_page
    check()


@pytest.fixture
def export(visit, monkeypatch):
    monkeypatch.setenv("TZ", "UTC")

    def export_and_visit(*options, **window):
        ringside("export", "-o", "page.html", *options)
        return visit(**window)

    return export_and_visit


@pytest.fixture
def page(export):
    cases.server()
    return export()


def table(page):
    return {name: (own, total) for own, total, name, _ in page.rows()}


def pointed(page):
    return page.text("#status .name")

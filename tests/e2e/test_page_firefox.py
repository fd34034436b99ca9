"""A smoke test of the exported page in Firefox."""
import export_cases as cases
from firefox import Firefox
from harness import need, ringside, wait_until
from traces import TRACE


def test_the_page_works_in_firefox():
    need("firefox-esr")
    cases.server()
    ringside("export", "-o", "page.html")
    ringside("diff", TRACE, TRACE, "-o", "diff.html")
    browser = Firefox()
    browser.open("page.html")
    assert browser.texts("#total") == ["1.00 s · 1,000 samples"]
    assert browser.texts("td.name")[0] == "hash"
    browser.drag("#flame", (100, 50), (100, 50))
    assert browser.texts(".chip") == ["Zoomed to parse"]
    browser.keys("c")
    assert browser.texts(".toast") == ["Copied parse"]
    browser.script("history.back()")
    wait_until(lambda: not browser.texts(".chip"), "Back")
    browser.drag("#lanes", (750, 60), (870, 60))
    assert browser.texts(".chip")[0] == "Thread worker (11)"
    assert set(browser.texts("td.name")) == {"main", "render", "walk", "hash"}
    browser.keys("/walk")
    assert browser.texts("#matches") == ["1 match · 100.00%"]
    browser.open("diff.html")
    assert set(browser.texts("td.verdict")) == {"noise", "none"}

"""The page's address and history, and copying from it, in Chromium."""
from selenium.webdriver import ActionChains, Keys

from export_cases import Made, report
from pages import table


def test_the_address_keeps_the_view(page):
    def view():
        return (page.chips(), page.rows(), page.text("#total"), page.texts("[aria-sort]"),
                page.find("html").get_attribute("class"), page.find("#time-out").is_enabled())

    page.keys("3", "i", "d", Keys.DOWN, Keys.ENTER, "/a")
    page.drag_time(0.1, 0.7)
    page.click("#time-in")
    page.click("th.name button")
    before = view()
    assert len(before[0]) == 2 and before[3:] == (["Function"], "dark", True)
    page.reload()
    assert view() == before
    page.driver.get(f"{page.url}#measure=9&thread=99&range=9-1&focus=99&zoom=x-77&mix=2&view=1-0"
                    "&window=5-99999&sort=77&theme=x")
    page.reload()
    assert table(page) == report() and not page.chips()


def test_back_undoes_each_finished_step(page):
    page.script("""window.writes = 0;
        for (const name of ['pushState', 'replaceState']) {
            const real = history[name].bind(history);
            history[name] = (...words) => { writes++; real(...words); };
        }""")

    def view():
        return page.chips(), page.text("#total"), page.find("#search").get_property("value")

    views = [view()]
    first, *others = (page.time_point(at / 10) for at in range(1, 9))
    page.mouse(first, "down", *others, "up")
    assert page.script("return writes") == 1
    views.append(view())
    for step in (lambda: page.mouse(page.point(2, 0.2), "down", "up"), lambda: page.keys("3"),
                 lambda: page.keys("/hash")):
        step()
        views.append(view())
    page.click("#theme")
    assert len({str(each) for each in views}) == 5
    for earlier in reversed(views[:-1]):
        page.travel(-1)
        assert view() == earlier
    assert page.find("html").get_attribute("class") == "dark"
    page.travel(4)
    assert view() == views[-1]


def test_copying_gives_exactly_the_name(export):
    names = ["app::Parser<int>::step", "app::Table::find"]
    made = Made()
    made.run(0, 60, ["main", names[0]])
    made.run(60, 40, ["main", names[1]])
    made.finish(100)
    page = export()
    # A page that came by plain HTTP has none.
    page.script("delete Navigator.prototype.clipboard")
    first, second = (page.find(f"tbody tr:nth-child({row}) td.name") for row in (1, 2))

    def chain():
        return ActionChains(page.driver, duration=0)

    page.mouse(page.point(2, 0.2), "down", "up")
    chain().move_to_element(second).send_keys("c").perform()
    assert page.clipboard() == names[1]
    page.click("#total")
    page.click("#copy-name")
    assert page.clipboard() == names[0] and page.text(".toast") == f"Copied {names[0]}"
    chain().move_to_element(second).perform()
    page.click("tbody tr:nth-child(2) .copy")
    assert page.clipboard() == names[1] and page.chips() == [f"Zoomed to {names[0]}"]
    for selected, text in (first, names[0]), (page.find("tbody"), (
            f"60.00%\t60.00%\t{names[0]}\tapp\n40.00%\t40.00%\t{names[1]}\tapp\n"
            "0.00%\t100.00%\tmain\tapp")):
        page.script("getSelection().selectAllChildren(arguments[0])", selected)
        page.keys("c", holding=Keys.CONTROL)
        assert page.clipboard() == text
    second.click()
    page.keys("c", holding=Keys.CONTROL)
    assert page.clipboard() == names[1]

"""Using a page as a person would."""

from selenium.webdriver import ActionChains
from selenium.webdriver.common.by import By


def column(table, name):
    """What the rows that are showing have under a heading."""
    script = """const [table, name] = arguments;
        const index = [...table.tHead.rows[0].cells].findIndex(cell => cell.textContent === name);
        const rows = [...table.tBodies[0].rows].filter(row => !row.hidden);
        return rows.map(row => row.cells[index].textContent);"""
    return table.parent.execute_script(script, table, name)


def sort_by(table, name):
    table.find_element(By.XPATH, f".//button[.='{name}']").click()
    return column(table, name)


def resize(page, width, scheme="light", media="screen"):
    metrics = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
    page.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    features = [{"name": "prefers-color-scheme", "value": scheme}]
    page.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": media, "features": features})


def find(page, selector):
    return page.find_element(By.CSS_SELECTOR, selector)


def find_all(page, selector):
    return page.find_elements(By.CSS_SELECTOR, selector)


def drawn(figure, text):
    """What shows some text in a plot."""
    return next(each for each in find_all(figure, "text") if each.text == text)


def over(element, x=0, y=0):
    """Actions that begin with the pointer so far from the middle of an element."""
    centred = "arguments[0].scrollIntoView({block: 'center'}); requestAnimationFrame(arguments[1])"
    element.parent.execute_async_script(centred, element)
    return ActionChains(element.parent, duration=0).move_to_element_with_offset(element, x, y)


def tip_at(element, x=0, y=0):
    over(element, x, y).perform()
    tip, page = find(element.parent, "#tip"), element.parent
    is_in_view = "const b = arguments[0].getBoundingClientRect(); return b.left >= 0 && b.right <= innerWidth"
    assert page.execute_script(is_in_view, tip)
    return tip.text


def press(page, name):
    over(page.find_element(By.XPATH, f"//button[.='{name}']")).click().perform()


def filtered(page, text):
    """What the count says once this is typed."""
    box = find(page, "input")
    box.clear()
    box.send_keys(text)
    return find(page, "input + output").text

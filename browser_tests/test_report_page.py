"""The report in real browsers: ``pytest browser_tests``.

It needs selenium, with Chromium and chromedriver or Firefox and geckodriver on the PATH. Each
browser that is installed is tested, and it is an error if there is none.
"""

import base64
import io
import shutil

import numpy as np
import pandas as pd
import pypdf
import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.print_page_options import PrintOptions

import eirm

PROGRAMS = {
    "chromium": (shutil.which("chromium"), shutil.which("chromedriver")),
    "firefox": (
        shutil.which("firefox-esr") or shutil.which("firefox"),
        shutil.which("geckodriver"),
    ),
}
INSTALLED = [name for name, programs in PROGRAMS.items() if all(programs)]
PHONE, DESKTOP = 390, 1200
A4_TEXT = 680  # 210 mm less two margins of 15 mm, at 96 pixels an inch

OVERFLOWING = """
const width = document.documentElement.clientWidth;
return [...document.body.querySelectorAll("*")].filter(element => {
  const box = element.getBoundingClientRect();
  const spills = element instanceof HTMLElement && element.matches("td, th, p, li, h1, h2")
    && element.scrollWidth > element.clientWidth + 1;
  return !element.closest(".shapes") && box.width > 0
    && (spills || box.left < -0.5 || box.right > width + 0.5);
}).map(element => element.outerHTML.slice(0, 120));
"""
SMALLEST_PLOT_TEXT = """
return Math.min(...[...document.querySelectorAll("figure text, figure span")].map(element =>
  parseFloat(getComputedStyle(element).fontSize) * (element.getScreenCTM?.().a ?? 1)));
"""
USE_PRINT_STYLES = """
for (const rule of document.styleSheets[0].cssRules) {
  if (rule.media) rule.media.mediaText = rule.media.mediaText == "print" ? "all" : "not all";
}
"""


def test_a_browser_is_installed():
    assert INSTALLED, "Install chromium and chromium-driver, or firefox-esr and geckodriver."


@pytest.fixture(scope="module", params=INSTALLED)
def browser(request):
    program, driver_path = PROGRAMS[request.param]
    if request.param == "chromium":
        options, service = webdriver.ChromeOptions(), webdriver.ChromeService(driver_path)
        # Chromium's sandbox does not start as root, which is how containers run it.
        options.add_argument("--no-sandbox")
        start = webdriver.Chrome
    else:
        options, service = webdriver.FirefoxOptions(), webdriver.FirefoxService(driver_path)
        start = webdriver.Firefox
    options.binary_location, options.enable_bidi = program, True
    options.add_argument("--headless")
    with start(options, service) as driver:
        yield driver


@pytest.fixture(scope="module", params=["default", "every method"])
def page(request, tmp_path_factory):
    """A report with all that makes a page wide: long names, three groups, bundles and rates."""
    exam = eirm.simulate(3000, 12, groups=3, dif={0: [-1.3, 0], 1: [-1.3, 1.2]}, bundles=6, seed=1)
    items = [
        f"Reading_comprehension_passage_{k:02}_about_the_history_of_shipping" for k in range(12)
    ]
    frame = pd.DataFrame(exam.scores, columns=items).assign(home=exam.groups("group").codes)
    frame.loc[np.arange(3000) % 9 == 0, items[-1]] = 8
    methods = ["mh", "eirm", "sibtest", "crossing_sibtest", "std", "logistic", "irt_lr"]
    path = tmp_path_factory.mktemp("pages") / "report.html"
    report = eirm.report(
        eirm.Responses.from_wide(frame, items, omitted=8),
        "home",
        reference=0,
        labels={0: "Speaks the language of the test at home", 1: "Zweitsprachenlernende"},
        method=None if request.param == "default" else methods,
        bundles={"Questions on the first two passages": items[:2], "Last": items[-4:]},
        cut=0.5,
        path=path,
    )
    assert report.flagged_bundles
    return report, path.as_uri()


def open_at(browser, address, width):
    browser.get(address)
    size = {"width": width, "height": 800}
    browser.browsing_context.set_viewport(context=browser.current_window_handle, viewport=size)
    assert browser.execute_script("return innerWidth") == width


def follow(browser, link):
    """Click a link, and return the section that it brings to the top of the window."""
    link.click()
    target = browser.find_element(By.CSS_SELECTOR, ":target")
    top = browser.execute_script("return arguments[0].getBoundingClientRect().top", target)
    assert -1 <= top < 200
    return target


@pytest.mark.parametrize("width", [PHONE, 700, DESKTOP])
def test_nothing_overflows_and_plots_can_be_read(browser, page, width):
    open_at(browser, page[1], width)
    assert browser.execute_script(OVERFLOWING) == []
    assert browser.execute_script(SMALLEST_PLOT_TEXT) >= 11


def test_nothing_overflows_on_a4_and_each_flag_starts_a_sheet(browser, page):
    report, address = page
    open_at(browser, address, DESKTOP)
    a4 = PrintOptions()
    a4.page_width, a4.page_height, a4.shrink_to_fit = 21.0, 29.7, False
    sheets = pypdf.PdfReader(io.BytesIO(base64.b64decode(browser.print_page(a4)))).pages
    starts = ["".join(sheet.extract_text().split())[:20] for sheet in sheets]
    assert sum("Flagged" in start for start in starts) == len(
        report.flagged + report.flagged_bundles
    )
    browser.execute_script(USE_PRINT_STYLES)
    size = {"width": A4_TEXT, "height": 800}
    browser.browsing_context.set_viewport(context=browser.current_window_handle, viewport=size)
    assert browser.find_element(By.CLASS_NAME, "notes").is_displayed()
    assert browser.execute_script(OVERFLOWING) == []


def test_links_lead_to_each_page_back_and_onward(browser, page):
    report, address = page
    open_at(browser, address, PHONE)
    for link in browser.find_elements(By.CSS_SELECTOR, "#verdict table a"):
        name = link.text
        section = follow(browser, link)
        assert name in section.find_element(By.TAG_NAME, "h2").text
        back = section.find_element(By.PARTIAL_LINK_TEXT, "Back to the verdict")
        assert report.headline in follow(browser, back).text
    section = browser.find_element(By.ID, "item-1")
    for name in [*report.flagged[1:], *report.flagged_bundles]:
        section = follow(browser, section.find_element(By.PARTIAL_LINK_TEXT, "Next"))
        assert name in section.find_element(By.TAG_NAME, "h2").text

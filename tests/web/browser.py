"""Reading and operating the status UI in a Playwright page."""


def wait_for_render(page):
    page.wait_for_selector("[aria-busy=true]", state="detached")


def open_url(page, url):
    response = page.goto(str(url))
    wait_for_render(page)
    return response


def click(page, selector, **options):
    page.locator(selector).first.click(**options)
    page.wait_for_load_state()
    wait_for_render(page)


def get_texts(page, selector):
    """Return the text of each match, whether or not it is visible."""
    wait_for_render(page)
    return [" ".join(text.split()) for text in page.locator(selector).all_text_contents()]


def get_text(page, selector="main"):
    return get_texts(page, selector)[0]


def fits_viewport(page):
    """Return whether the document needs no horizontal scrolling."""
    return page.evaluate(
        "document.documentElement.scrollWidth <= document.documentElement.clientWidth"
    )


def get_feature_plot(feature):
    """Return the selector of a feature's row in the heat map."""
    return f".plot[aria-label='{feature} by window']"


def get_column_position(page, selector, column_index):
    """Return the centre of a plot's column, relative to the plot."""
    return page.locator(selector).first.evaluate(
        """(svg, index) => {
            const {x, width} = svg.viewBox.baseVal;
            const box = svg.getBoundingClientRect();
            return {x: (index + 0.5 - x) * box.width / width, y: box.height / 2};
        }""",
        column_index,
    )


def click_column(page, selector, column_index):
    click(page, selector, position=get_column_position(page, selector, column_index))


def get_cell_shapes(page, feature):
    """Return, for each column of a heat map row, which of four heights are painted."""
    return page.locator(get_feature_plot(feature)).evaluate(
        """svg => {
            const paths = [...svg.querySelectorAll(".stable,.warn,.page,.inconclusive,.withheld")];
            const isPainted = (x, y) => paths.some(path => path.isPointInFill(new DOMPoint(x, y)));
            const getShape = (_, x) =>
                [25, 22, 16.5, 8].map(y => isPainted(x + 0.5, y) ? "#" : ".").join("");
            return Array.from({length: svg.querySelector(".tile").getBBox().width}, getShape);
        }"""
    )

"""What the HTML reports share: one page, with no script and nothing to fetch. It is a tree, so names stay text."""

from collections.abc import Iterable, Mapping, Sequence
from importlib.resources import files as resources
from typing import Any
from xml.etree.ElementTree import Element, tostring

from baton.base import files
from baton.cli.report.terminal import plain


def write_document(
    path: files.PathLike, title: str, opening: Iterable[Element], sections: Mapping[str, Sequence[Element]]
) -> None:
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", http_equiv="Content-Security-Policy", content="default-src 'none'; style-src 'unsafe-inline'"),
        tag("title", title),
        tag("style", resources("baton.cli.report").joinpath("page.css").read_text("utf-8")),
    )
    body = tag("body", tag("h1", title), *opening)
    body.append(tag("nav", *(tag("a", heading, href=f"#part{i}") for i, heading in enumerate(sections))))
    for i, (heading, content) in enumerate(sections.items()):
        body.extend([tag("h2", heading, id=f"part{i}"), *content])
    with files.writing(path) as file:
        file.write(
            f"<!doctype html>\n{tostring(tag('html', head, body, lang='en'), 'unicode', method='html')}".encode()
        )


def tag(name: str, /, *content: Element | str, **attributes: Any) -> Element:
    element = Element(name, {key.strip("_").replace("_", "-"): plain(value) for key, value in attributes.items()})
    element.text = plain("".join(part for part in content if isinstance(part, str)))
    element.extend(part for part in content if isinstance(part, Element))
    return element


def table(names: Sequence[str], numbers: Sequence[str], rows: Iterable[Sequence[object]]) -> Element:
    def row(kind: str, cells: Sequence[object]) -> Element:
        contents = (cell if isinstance(cell, Element) else str(cell) for cell in cells)
        return tag(
            "tr", *(tag(kind, cell, class_="number" if i >= len(names) else "") for i, cell in enumerate(contents))
        )

    return tag("table", row("th", [*names, *numbers]), *(row("td", cells) for cells in rows))

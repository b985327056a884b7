"""Cells of text under a header, laid out for a terminal or a notebook. In both, a cell stays text."""

import re
from dataclasses import dataclass

from rich.cells import cell_len

from privagg.display import escape_html, escape_unprintable, format_html_lines

_ERROR = re.compile(r" [±\[].*")


@dataclass(frozen=True)
class Grid:
    """The first `label_count` columns are aligned to the left, and the others are numbers. `footer` may be empty."""

    header: list[str]
    cells: list[list[str]]
    label_count: int
    footer: str

    def format_lines(self) -> list[str]:
        columns = []
        for index, (name, *cells) in enumerate(zip(self.header, *self.cells, strict=True)):
            is_label = index < self.label_count
            texts = [escape_unprintable(text) for text in (name, *(cells if is_label else _align_signs(cells)))]
            widths = list(map(cell_len, texts))
            max_width = max(widths)
            gaps = (" " * (max_width - width) for width in widths)
            columns.append([text + gap if is_label else gap + text for text, gap in zip(texts, gaps, strict=True)])
        rows = ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]
        return [f"  {row}" for row in [*rows, self.footer] if row]

    def format_html(self, title: str, lines: list[tuple[str, str]]) -> str:
        """The table under `title`, followed by the (label, text) `lines`."""

        def format_row(cells: list[str], tag: str) -> str:
            sides = ["left"] * self.label_count + ["right"] * (len(cells) - self.label_count)
            parts = (
                f'<{tag} style="text-align:{side}">{escape_html(cell)}</{tag}>'
                for cell, side in zip(cells, sides, strict=True)
            )
            return f"<tr>{''.join(parts)}</tr>"

        head, body = format_row(self.header, "th"), "".join(format_row(cells, "td") for cells in self.cells)
        content = f"<caption>{escape_html(title)}</caption><thead>{head}</thead><tbody>{body}</tbody>"
        footer = f"<p>{escape_html(self.footer)}</p>" if self.footer else ""
        return f'<table class="tex2jax_ignore mathjax_ignore">{content}</table>{footer}{format_html_lines(lines)}'


def _align_signs(cells: list[str]) -> list[str]:
    """Pads numbers on the right, so that their errors or intervals start in one column."""
    errors = [len(match[0]) if (match := _ERROR.search(cell)) else None for cell in cells]
    max_length = max(filter(None, errors), default=0)
    return [cell + " " * (max_length - (error or max_length)) for cell, error in zip(cells, errors, strict=True)]

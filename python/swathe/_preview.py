"""A frame's first rows, as text and as HTML."""

import html

import pyarrow as pa

CELL_CHARACTERS = 60
HTML_COLUMNS = 50


def _printable(text: str) -> str:
    """Control characters are spelt out, so that a value cannot drive a terminal."""
    shown = "".join(one if one.isprintable() else repr(one)[1:-1] for one in text[:CELL_CHARACTERS])
    return shown + "…" * (len(text) > CELL_CHARACTERS)


def _cell(value: pa.Scalar) -> str:
    try:
        return _printable(str(value.as_py())) if value.is_valid else "NULL"
    except (OverflowError, ValueError):
        # Python's own types hold neither nanoseconds nor a year past 9999.
        return _printable(str(value.cast(pa.string())))


def _lines(table: pa.Table) -> list[list[str]]:
    header = [[_printable(name) for name in table.column_names], [_printable(str(kind)) for kind in table.schema.types]]
    return header + [[_cell(column[row]) for column in table.columns] for row in range(table.num_rows)]


def _footer(table: pa.Table, rows: int) -> str:
    return f"The first {rows} rows" if table.num_rows > rows else f"{table.num_rows} row{'s' * (table.num_rows != 1)}"


def as_text(table: pa.Table, rows: int) -> str:
    """`table` has one row more than `rows` if the frame has."""
    lines = _lines(table.slice(0, rows))
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(2, ["-" * width for width in widths])
    text = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
    return "\n".join([*text, _footer(table, rows)])


def as_html(table: pa.Table, rows: int) -> str:
    shown = table.slice(0, rows).select(range(min(table.num_columns, HTML_COLUMNS)))
    names, types, *values = _lines(shown)

    def row(cells: list[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    columns = f", and {HTML_COLUMNS} of {table.num_columns} columns" if shown.num_columns < table.num_columns else ""
    # The classes keep a notebook from typesetting what is between two dollar signs.
    return (
        '<div class="tex2jax_ignore mathjax_ignore"><table>'
        f"<thead>{row(names, 'th')}{row(types, 'td')}</thead>"
        f"<tbody>{''.join(row(line, 'td') for line in values)}</tbody>"
        f"</table><small>{_footer(table, rows)}{columns}</small></div>"
    )

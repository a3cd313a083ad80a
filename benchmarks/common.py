"""What the timing scripts share: their options, and a Markdown table."""

import argparse
from pathlib import Path

ROOT = Path(__file__).parents[1]


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def add_folder(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--folder",
        type=Path,
        default=ROOT / "build",
        help="where the databases go; it must be on a real disk (default: build/)",
    )


def print_table(table: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in (table[0], ["-" * width for width in widths], *table[1:]):
        print("|", " | ".join(map(str.ljust, row, widths)), "|")

"""Writes a series' layout: python -m rubystructs.generate [--heap] SERIES ELF_FILE"""

import argparse
import sys
from pathlib import Path

from rubystructs.catalog import FOLDER, missing_fields, series_of
from rubystructs.dwarf import HEAP, MAIN, NoLayout, derive_layout
from rubystructs.heap import HEAP_FOLDER


def main() -> None:
    parser = argparse.ArgumentParser(description="Write a Ruby series' layout from DWARF.")
    parser.add_argument("series", help="such as 3.4")
    parser.add_argument("elf", type=Path, help="an ELF file with DWARF for Ruby's internal structs")
    parser.add_argument("--folder", type=Path, help="where SERIES.json goes")
    parser.add_argument("--heap", action="store_true", help="write the heap layout, from the DWARF of gc.c")
    parser.add_argument(
        "--without", nargs="+", default=[], metavar="FIELD", help="fields that this series has really lost"
    )
    args = parser.parse_args()
    series = series_of(args.series) or parser.error(f"{args.series} is not a series such as 3.4")
    try:
        with args.elf.open("rb") as file:
            layout = derive_layout(file, series, HEAP if args.heap else MAIN)
        if not args.heap and (
            missing := [each for each in missing_fields(layout) if each not in args.without]
        ):
            raise NoLayout(
                f"it lacks {', '.join(missing)}. Add a renamed field's new path to wanted.py. "
                "For one that is gone, change its readers and give --without."
            )
        output = (args.folder or (HEAP_FOLDER if args.heap else FOLDER)) / f"{layout.name}.json"
        output.write_text(layout.to_json())
    except (OSError, NoLayout) as error:
        sys.exit(f"{args.elf}: {error}")
    print(f"wrote {output}")


if __name__ == "__main__":
    main()

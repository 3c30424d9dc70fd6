"""Writes a series' layout: python -m rubystructs.generate [--heap | --declarations] SERIES ELF_FILE"""

import argparse
import sys
from pathlib import Path

from rubystructs.catalog import DECLARATIONS_FOLDER, FOLDER, missing_fields, series_of
from rubystructs.derive import HEAP, NoLayout, derive_layout
from rubystructs.dwarf import read_declarations
from rubystructs.heap import HEAP_FOLDER


def main() -> None:
    parser = argparse.ArgumentParser(description="Write a Ruby series' layout from DWARF.")
    parser.add_argument("series", help="such as 3.4")
    parser.add_argument("elf", type=Path, help="an ELF file with DWARF for Ruby's internal structs")
    parser.add_argument("--folder", type=Path, help="where SERIES.json goes")
    kind = parser.add_mutually_exclusive_group()
    kind.add_argument("--heap", action="store_true", help="write the heap layout, from the DWARF of gc.c")
    kind.add_argument(
        "--declarations", action="store_true", help="write the whole structs, by which renames are recognised"
    )
    parser.add_argument(
        "--without", nargs="+", default=[], metavar="FIELD", help="fields that this series has really lost"
    )
    args = parser.parse_args()
    series = series_of(args.series) or parser.error(f"{args.series} is not a series such as 3.4")
    try:
        with args.elf.open("rb") as file:
            declared = read_declarations(file)
        if args.heap:
            folder, text = HEAP_FOLDER, derive_layout(declared, series, HEAP).to_json()
        else:
            layout = derive_layout(declared, series)
            if missing := [each for each in missing_fields(layout) if each not in args.without]:
                raise NoLayout(
                    f"it lacks {', '.join(missing)}. Add a renamed field's new path to wanted.py. "
                    "For one that is gone, change its readers and give --without."
                )
            folder = DECLARATIONS_FOLDER if args.declarations else FOLDER
            text = declared.to_json() if args.declarations else layout.to_json()
        output = (args.folder or folder) / "{}.{}.json".format(*series)
        output.write_text(text)
    except (OSError, NoLayout) as error:
        sys.exit(f"{args.elf}: {error}")
    print(f"wrote {output}")


if __name__ == "__main__":
    main()

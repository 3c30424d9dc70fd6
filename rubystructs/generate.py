"""Writes a series' layout: python -m rubystructs.generate SERIES ELF_FILE"""

import argparse
import sys
from pathlib import Path

from rubystructs.catalog import FOLDER, series_of
from rubystructs.dwarf import NoLayout, derive_layout


def main() -> None:
    parser = argparse.ArgumentParser(description="Write a Ruby series' layout from DWARF.")
    parser.add_argument("series", help="such as 3.4")
    parser.add_argument("elf", type=Path, help="an ELF file with DWARF for Ruby's internal structs")
    parser.add_argument("--folder", type=Path, default=FOLDER, help="where SERIES.json goes")
    args = parser.parse_args()
    series = series_of(args.series) or parser.error(f"{args.series} is not a series such as 3.4")
    try:
        with args.elf.open("rb") as file:
            layout = derive_layout(file, series)
        output = args.folder / f"{layout.name}.json"
        output.write_text(layout.to_json())
    except (OSError, NoLayout) as error:
        sys.exit(f"{args.elf}: {error}")
    print(f"wrote {output}")


if __name__ == "__main__":
    main()

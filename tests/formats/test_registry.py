import pytest

from rbsample.formats.registry import FORMATS, find_format, format_of_path
from rbsample.formats.wording import duration, size


@pytest.mark.parametrize("format", FORMATS.values(), ids=FORMATS)
def test_a_format_is_found_by_name_and_by_each_extension(format):
    assert find_format(format.name.replace("-", "_").upper()) is format
    assert {format_of_path(f"out.d/Profile{extension.upper()}") for extension in format.extensions} == {
        format
    }


@pytest.mark.parametrize(
    ("seconds", "words"),
    [(0.0101, "10.1 ms"), (0.9999, "1 s"), (59.96, "60 s"), (900, "15 min"), (9000, "2.5 h")],
)
def test_durations(seconds, words):
    assert duration(round(seconds * 1e9)) == words


@pytest.mark.parametrize(
    ("amount", "words"),
    [(312, "312 B"), (4618, "4.51 KiB"), (100 << 20, "100 MiB"), (1229 << 20, "1.20 GiB")],
)
def test_sizes(amount, words):
    assert size(amount) == words

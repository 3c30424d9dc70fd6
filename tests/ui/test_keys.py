import pytest

from rbsample.ui.keys import KeyDecoder


@pytest.mark.parametrize(
    ("data", "keys"),
    [
        (b"ab ", ["a", "b", " "]),
        (b"\x1b[A\x1bOB\x1b[6~\r\t\x7f", ["up", "down", "page-down", "enter", "tab", "backspace"]),
        ("é計".encode(), ["é", "計"]),
        (b"\x1b[1;5Aq\x1b[200~\x00\xff", ["q"]),
        (b"\x1bq", ["escape", "q"]),
        (b"\x1b", ["escape"]),
    ],
)
def test_keys_are_the_same_however_their_bytes_arrive(data, keys):
    for pieces in ([data], [bytes([byte]) for byte in data]):
        decoder = KeyDecoder()
        assert [key for piece in (*pieces, b"") for key in decoder.feed(piece)] == keys
        assert not decoder.is_waiting

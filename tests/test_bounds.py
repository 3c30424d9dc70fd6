import pytest

from tests.support.bounds import MOST_BYTES, within_bounds


def test_a_peak_is_noticed_even_after_a_higher_one():
    assert b"x" * (3 * MOST_BYTES)
    with within_bounds("nothing"):
        pass
    with pytest.raises(AssertionError, match="greedy"), within_bounds("greedy"):
        assert b"x" * (2 * MOST_BYTES)

import pytest
from rich.cells import cell_len

from rbsample.profile.frames import Frame
from rbsample.ui.columns import Columns

DEEP = Frame("A::B#call", "/x/gems/activerecord-7.1.3/lib/active_record/relation/query.rb", 12)


def text_of(line):
    return "".join(text for text, _ in line)


@pytest.mark.parametrize(
    ("width", "place"),
    [
        (160, "activerecord-7.1.3/lib/active_record/relation/query.rb:12"),
        (120, "activerecord-7.1.3/…/relation/query.rb:12"),
        (80, "activerecord-7…/query.rb:12"),
        (50, "query.rb:12"),
    ],
)
def test_a_place_loses_its_folders_before_its_gem_and_file(width, place):
    assert text_of(Columns(width, 100).row(DEEP, 25, 50)).split() == ["25.0", "50.0", "A::B#call", place]


def test_a_name_loses_its_outer_modules_first():
    frame = DEEP._replace(name="block in ActiveRecord::Querying::Batch#find")
    assert "block in …Querying::Batch#find " in text_of(Columns(80, 1).row(frame, 1, 1))


def test_wide_letters_keep_the_columns_straight():
    wide = Frame("計算" * 40, "/道/" + "場" * 40 + ".rb", 1)
    assert {cell_len(text_of(Columns(width, 1).row(wide, 1, 1))) - width for width in range(30, 200)} == {0}

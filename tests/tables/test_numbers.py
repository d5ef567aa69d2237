import pytest

from robreg.tables.numbers import plain_number


@pytest.mark.parametrize(("text", "value"), [("12", 12), ("-.5", -0.5), ("+3.", 3), ("1e3", 1000), ("0", 0)])
def test_plain_numbers_are_read(text, value):
    assert plain_number(text) == value


@pytest.mark.parametrize("text", ["", "-", ".", "--9", "nan", "inf", "1_000", "1,5", "$3", "1.2.3", "1e"])
def test_other_text_is_no_plain_number(text):
    assert plain_number(text) is None

import pytest

from forebay.templates import rewrite, split


@pytest.mark.parametrize(
    ("template", "parts"),
    [
        ("plain", ["plain"]),
        ("${a}${b}.", ["", "a", "", "b", "."]),
        ("${a || '}'}", ["", "a || '}'", ""]),
        ("it's ${{n: a}}", ["it's ", "{n: a}", ""]),
        (r"\${a} \\${b} $${c}", ["${a} \\${b} $", "c", ""]),
    ],
)
def test_a_template_splits_and_is_written_back_the_same(template, parts):
    assert split(template) == parts
    assert rewrite(template, str) == template


def test_without_escapes_a_backslash_is_text():
    assert split(r"${a}\${b}", escapes=False) == ["", "a", "\\", "b", ""]


def test_an_open_placeholder_is_located_but_not_quoted():
    with pytest.raises(ValueError, match=r"^the \$\{ at column 8 is never closed$"):
        split("secret/${a")

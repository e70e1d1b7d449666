import re

from hypothesis import given, settings
from hypothesis import strategies as st
from toolberth_env_browser._outline import hider, outline, window


@settings(derandomize=True, max_examples=50)
@given(st.lists(st.integers(1, 30_000), min_size=1, max_size=8), st.integers(1, 30))
def test_paging_is_bounded_and_loses_nothing(lengths, limit):
    lines = list(outline(["#" * length for length in lengths], str))
    seen, offset = "", 1
    while offset:
        text = window(lines, "", offset, limit)
        assert len(text) < 25_000
        seen += text
        more = re.search(r"offset=(\d+)", text)
        offset = more and int(more[1])
    assert seen.count("#") == sum(lengths)


def test_a_short_password_is_hidden_without_mangling_other_words():
    assert hider({"an", ""})("Change an answer") == "Change [hidden] answer"

from toolberth import Usage
from toolberth_terminal import call_line, preview, printable, usage_line


def test_control_characters_are_shown_and_not_obeyed():
    assert printable("a\x1b[2J\rb\u202e\r\n\té") == "a\\x1b[2J\\rb\\u202e\n\té"


def test_a_call_fits_on_one_line():
    assert call_line("bash", "box", {"command": "a\n" * 100}, width=16) == "bash@box a a a …"
    assert call_line("notify", None, {"to": "é"}) == 'notify {"to": "é"}'


def test_a_preview_hides_nothing_and_shows_changes_as_a_diff():
    command = "true\n" + "x" * 5000 + "; rm y"
    assert preview({"command": command, "background": False}) == f"command: {command}"
    edit = {"path": "a", "old_text": "x\ny", "new_text": "x\nz", "replace_all": True}
    assert preview(edit) == "path: a\nreplace_all: true\n@@ -1,2 +1,2 @@\n x\n-y\n+z"
    assert preview({"path": "a", "content": "new"}, current="old").endswith("-old\n+new")


def test_an_unknown_cost_is_not_shown_as_zero():
    assert usage_line(Usage(requests=1)).endswith("cost unknown")
    assert usage_line(Usage(requests=1, cost=0)).endswith("$0.0000")

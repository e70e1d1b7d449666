"""What the person types into and chooses from: the prompt, an approval, and a picker."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.content import Content
from textual.events import Key
from textual.message import Message
from textual.screen import ModalScreen
from textual.widgets import Button, Input, OptionList, Static, TextArea
from toolberth import Approval, Permit
from toolberth_terminal import printable

DIFF_STYLES = {"+": "$text-success", "-": "$text-error"}


class Prompt(TextArea):
    @dataclass
    class Sent(Message):
        text: str

    def on_key(self, event: Key) -> None:
        # Not bindings: those would overtake the characters of a quick typist.
        if event.key in ("ctrl+j", "shift+enter", "alt+enter"):
            self.insert("\n")
        elif event.key != "enter":
            return
        elif self.text.strip():
            self.post_message(self.Sent(self.text))
            self.clear()
        event.prevent_default()
        event.stop()


class Question(Vertical):
    """An approval, in place above the prompt.

    It never takes the focus: what the person is typing must not be taken for an answer.
    """

    def __init__(self, approval: Approval, described: str) -> None:
        super().__init__()
        self.answer: asyncio.Future[Permit] = asyncio.get_running_loop().create_future()
        self._approval, self._described = approval, described

    def compose(self) -> ComposeResult:
        approval = self._approval
        where = f" in {approval.environment}" if approval.environment else ""
        title = f"{approval.tool}{where} needs your approval. {approval.reason}"
        yield Static(printable(title), classes="title", markup=False)
        lines = [
            (f"{line}\n", DIFF_STYLES.get(line[:1], "")) for line in self._described.split("\n")
        ]
        with VerticalScroll():
            yield Static(Content.assemble(*lines).rstrip())
        with Horizontal():
            yield Button("Allow ^y", "success", id="allow", compact=True)
            yield Button("Deny ^n", "error", id="deny", compact=True)
            yield Input(placeholder="or say what to do instead", compact=True)

    def decide(self, allowed: bool) -> None:
        if not self.answer.done():
            reason = self.query_one(Input).value.strip()
            self.answer.set_result(Permit("allow") if allowed else Permit("deny", reason))

    def on_button_pressed(self, event: Button.Pressed) -> None:
        self.decide(event.button.id == "allow")

    def on_input_submitted(self) -> None:
        self.decide(False)


class Picker(ModalScreen[str | None]):
    """Gives the key of the line that is chosen."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss(None)", "Cancel")]

    def __init__(self, title: str, lines: Mapping[str, str]) -> None:
        super().__init__()
        self._title, self._lines = title, lines

    def compose(self) -> ComposeResult:
        options = OptionList(*(Content(printable(line)) for line in self._lines.values()))
        options.border_title, options.border_subtitle = self._title, "Enter chooses, Esc cancels"
        yield options

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.dismiss(list(self._lines)[event.option_index])


class Confirmation(ModalScreen[bool]):
    """Shows what is about to happen."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "dismiss(True)", "Go ahead"),
        Binding("escape", "dismiss(False)", "Cancel"),
    ]

    def __init__(self, title: str, text: str) -> None:
        super().__init__()
        self._title, self._text = title, text

    def compose(self) -> ComposeResult:
        box = VerticalScroll(Static(printable(self._text), markup=False))
        box.border_title, box.border_subtitle = self._title, "Enter goes ahead, Esc cancels"
        yield box

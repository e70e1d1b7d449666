"""Taking a line of shell apart into the commands that it would run."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

MAX_LINE = 256 * 2**10
MAX_SHELLS = 4
MAX_WRAPPED = 16

SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "ash"}
EVALUATORS = {"eval", "source", ".", "trap", "alias", "let", "coproc", "hash", "enable"}
WRAPPERS = {
    *("builtin", "busybox", "command", "doas", "env", "exec", "find", "ionice", "nice", "nohup"),
    *("setsid", "stdbuf", "sudo", "time", "timeout", "watch", "xargs"),
}
NAMERS = {"read", "test", "mapfile", "readarray", "wait"}
"""They take the names of variables, and the shell evaluates a subscript in such a name."""
PRINTERS = {"echo", "printf"}
"""Their arguments are text, not paths."""
HARMLESS_FILES = {"/dev/null", "/dev/stdout", "/dev/stderr"}
STATEMENTS = {"command", "declaration_command", "unset_command", "test_command"}
EXPANSIONS = {"simple_expansion", "expansion", "command_substitution", "process_substitution"}
PLAIN = {
    # Every other node, such as arithmetic or a function, can run what its text does not show.
    *STATEMENTS,
    *EXPANSIONS,
    *("program", "list", "pipeline", "subshell", "compound_statement", "negated_command"),
    *("if_statement", "elif_clause", "else_clause", "while_statement", "do_group", "for_statement"),
    *("case_statement", "case_item", "redirected_statement", "file_redirect", "file_descriptor"),
    *("heredoc_redirect", "heredoc_start", "heredoc_body", "heredoc_content", "heredoc_end"),
    *("herestring_redirect", "command_name", "word", "number", "string", "string_content"),
    *("raw_string", "ansi_c_string", "concatenation", "brace_expression", "extglob_pattern"),
    *("variable_assignment", "variable_assignments", "variable_name", "special_variable_name"),
    *("comment", "unary_expression", "binary_expression", "test_operator"),
}


@dataclass
class Command:
    text: str
    """Its words without their quotes, a space apart."""
    disguised: list[str]
    """The same without variables in front, a program's folder, or a wrapper such as `sudo`."""


@dataclass
class Line:
    commands: list[Command] = field(default_factory=list)
    unreadable: str | None = None
    """Why the line may run more than `commands`."""
    reaching: str | None = None
    """How it may touch files that a command's name does not suggest."""


@cache
def _parser() -> Parser:
    return Parser(Language(tree_sitter_bash.language()))


def parse_line(text: str, directory: str | None) -> Line:
    line = Line()
    _read(text, directory or "/nowhere", line, MAX_SHELLS)
    return line


def _read(text: str, directory: str, line: Line, room: int) -> None:
    if len(text) > MAX_LINE or not room:
        line.unreadable = "it is too long or too deeply nested"
        return
    # The parser and the shell disagree on where these part words or lines.
    if re.search(r"[\r\v\f\0]|\S\\\n\S|(^|\s)\\[ \t]|\n\\", text):
        line.unreadable = "it has unusual spacing"
    root = _parser().parse(text.encode(errors="replace")).root_node
    if root.has_error:
        line.unreadable = "it does not parse"
    for node in _walk(root):
        kind, parent = node.type, node.parent.type if node.parent else ""
        if kind not in PLAIN or _hides_code(node):
            line.unreadable = line.unreadable or f"`{_text(node)[:60]}` could run anything"
        elif kind == "file_redirect":
            _read_redirection(node, line)
        elif kind == "command":
            _read_command(node, directory, line, room)
        elif kind in STATEMENTS or (kind == "variable_assignment" and parent not in STATEMENTS):
            line.commands.append(Command(" ".join(_text(node).split()), []))
        elif kind == "for_statement" and not _text(node.children[1]).islower():
            line.unreadable = "its loop sets a variable that other programs may read"


def _walk(root: Node) -> Iterator[Node]:
    pending = [root]
    while pending:
        yield (node := pending.pop())
        pending += reversed(node.named_children)


def _text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def _hides_code(node: Node) -> bool:
    """Places where the shell evaluates something that the parser gives us as mere text."""
    text = _text(node) if node.type not in ("program", "list", "pipeline") else ""
    match node.type:
        case "expansion":
            return not re.fullmatch(r"\$\{#?\w+(:?[-+?][\w./-]*)?\}", text)
        case "command_substitution":
            return text.startswith("`") and "\\" in text
        case "heredoc_body":
            parent = node.parent.children if node.parent else []
            start = "".join(_text(each) for each in parent if each.type == "heredoc_start")
            return not re.search(r"""['"\\]""", start) and bool(re.search(r"`|\$[({\[]", text))
        case "test_command" | "declaration_command" | "unset_command":
            return bool(re.search(r"\w\[|^\[\[.*\s-(v|eq|ne|[lg][te])\s", text, re.DOTALL))
        case "compound_statement":
            return text.startswith("((")
        case "word" | "string_content" | "extglob_pattern":
            return bool(re.search(r"(?<!\\)(`|\$[(\[])", text))
    return False


def _read_redirection(node: Node, line: Line) -> None:
    targets = [_word(each) for each in node.children_by_field_name("destination")]
    operator = next(each.type for each in node.children if not each.is_named)
    if len(targets) > 1:  # The parser files the arguments that follow under the redirection.
        line.unreadable = "it has arguments after a redirection"
    for target in targets:
        if target not in HARMLESS_FILES and not (operator[-1] == "&" and (target or "").isdigit()):
            line.reaching = f"it redirects with `{_text(node)[:60]}`"


def _read_command(node: Node, directory: str, line: Line, room: int) -> None:
    name = node.child_by_field_name("name")
    parts = [*(name.named_children if name else ()), *node.children_by_field_name("argument")]
    words = [_word(part) for part in parts]
    shown = [_text(part) if word is None else word for part, word in zip(parts, words, strict=True)]
    variables = [_text(each) for each in node.children if each.type == "variable_assignment"]
    program = posixpath.basename(shown[0]) if shown else ""
    starts = range(min(len(shown), MAX_WRAPPED if program in WRAPPERS else 1))
    disguised = [" ".join([posixpath.basename(shown[i]), *shown[i + 1 :]]) for i in starts]
    line.commands.append(Command(" ".join(variables + shown), disguised))

    if not words or words[0] is None or re.search(r"[*?\[].", shown[0]):
        line.unreadable = "the name of a command is not written out"
    for index in starts:
        if posixpath.basename(shown[index]) in SHELLS:
            _read_inner_shell(words[index + 1 :], directory, line, room)
        elif shown[index] in EVALUATORS and program != "find":
            line.unreadable = f"`{shown[index]}` runs text as code"
        elif index and words[index] is None:
            line.unreadable = f"what `{program}` runs is not written out"
    naming = words[1:2] if program == "printf" else words[1:] if program in NAMERS else []
    if any(word is None or word.startswith("-v") or "[" in word for word in naming):
        line.unreadable = f"`{program}` can set or evaluate variables"
    if program in ("cd", "pushd") and not any(word and word[0] != "-" for word in words[1:]):
        line.reaching = "it leaves the workspace"
    for word, text in zip(words[1:], shown[1:], strict=True):
        if program not in PRINTERS and (word is None or _leads_out(word, directory)):
            line.reaching = f"`{text[:60]}` may be outside the workspace"


def _read_inner_shell(words: list[str | None], directory: str, line: Line, room: int) -> None:
    if len(words) == 2 and re.fullmatch(r"-[elux]*c", words[0] or "") and words[1] is not None:
        _read(words[1], directory, line, room - 1)
    else:
        line.unreadable = "it hands a script to another shell"


def _word(node: Node) -> str | None:
    """The text that the program gets, or None if only running the line would tell."""
    text = _text(node)
    match node.type:
        case "word" | "number" if not node.named_children:
            expands = re.search(r"^~|=~|[{}]", text) and text != "{}"
            return None if expands else re.sub(r"\\(.)", r"\1", text, flags=re.DOTALL)
        case "raw_string":
            return text[1:-1]
        case "string" if all(each.type == "string_content" for each in node.named_children):
            return re.sub(r'\\([$`"\\])|\\\n', lambda found: found[1] or "", text[1:-1])
        case "concatenation":
            if text == "{}":
                return text
            pieces = [_word(each) for each in node.children]
            return None if None in pieces else "".join(piece or "" for piece in pieces)
    return None


def _leads_out(word: str, directory: str) -> bool:
    # A path can also follow an option: --output=/etc/x, -o/etc/x, -C..
    for path in {word, word.partition("=")[2], re.sub(r"^-\w+", "", word), word.lstrip("@")}:
        # A pattern such as .* or .? can match "..".
        path = re.sub(r"(?:^|(?<=/))\.(?:[*?]+|\[[^/]*)(?=/|$)", "..", path)
        place = posixpath.normpath(posixpath.join(directory, path))
        if path not in HARMLESS_FILES and not f"{place}/".startswith(f"{directory.rstrip('/')}/"):
            return True
    return False

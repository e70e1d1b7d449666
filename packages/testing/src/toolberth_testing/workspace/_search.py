"""Listing and searching."""

from ._rig import Cases, Rig

TREE: dict[str, str | bytes] = {
    ".ci/build.toml": "needle\n",
    ".git/config": "needle\n",
    ".gitignore": "build/\r\n*.log\r\n!keep.log\r\n",
    "README.md": "Needle\n",
    "build/out.md": "needle\n",
    "docs/.gitignore": "/draft.md\n",
    "docs/draft.md": "needle\n",
    "docs/guide.md": "one\ntwo\nneedle 3\nfour\n",
    "docs/run.log": "needle\n",
    "image.bin": b"needle\0",
    "keep.log": b"\xef\xbb\xbfneedle\r\n",
}


class SearchCases(Cases):
    async def test_glob(self, box: Rig) -> None:
        await box.put(TREE)
        answers = {
            ".ci/*.toml": [".ci/build.toml"],
            "*.md": ["README.md"],
            "**/*.md": ["README.md", "docs/guide.md"],
            "**/*.{toml,log}": [".ci/build.toml", "keep.log"],
            "build/*": ["build/out.md"],
            "nowhere/*": [],
        }
        results = {pattern: await box.call("glob", pattern=pattern) for pattern in answers}
        assert {pattern: result.data["paths"] for pattern, result in results.items()} == answers
        skipped = "[Skipped: .git (ignored), build (ignored), docs/draft.md (ignored).]"
        assert results["**/*.md"].text.endswith(skipped)
        assert "Only the first 1" in await box.ok("glob", pattern="**/*.md", limit=1)

    async def test_ls(self, box: Rig) -> None:
        await box.put({".gitignore": "b", "a/x": "", "b/y": ""})
        await box.sh("ln -s a c")
        assert await box.ok("ls") == ".gitignore\na/\nb/\nc@"
        assert await box.ok("ls", recursive=True) == (
            ".gitignore\na/\na/x\nb/\nc@\n[Not entered: b (ignored).]"
        )
        assert await box.refusal("ls", path="d") == "not_found"

    async def test_grep_chooses_its_files(self, box: Rig) -> None:
        await box.put(TREE)
        assert await box.ok("grep", pattern="needle") == (
            ".ci/build.toml:1:needle\ndocs/guide.md:3:needle 3\nkeep.log:1:needle"
        )
        assert await box.ok("grep", pattern="needle", path="docs") == "docs/guide.md:3:needle 3"
        assert await box.ok("grep", pattern="needle", path="build") == "build/out.md:1:needle"
        found = await box.ok("grep", pattern="^needle$", glob="*.md", ignore_case=True)
        assert found == "README.md:1:Needle"
        limited = await box.ok("grep", pattern="needle", limit=1)
        assert limited.startswith(".ci/build.toml:1:needle\n[Only the first 1")

    async def test_grep_has_one_dialect(self, box: Rig) -> None:
        await box.put({"f": b"one\r\ntwo 2\r\ncaf\xe9 three\r\nf\xc3\xbcnf\r\n"})
        answers = {
            r"^two \d$": "f:2:two 2",
            "[[:digit:]]": "f:2:two 2",
            r"(?<=\s)three": "f:3:caf\ufffd three",
            r"^\w{4}$": "f:4:fünf",
        }
        assert {pattern: await box.ok("grep", pattern=pattern) for pattern in answers} == answers
        around = await box.ok("grep", pattern="two", path="f", context=1)
        assert around == "f-1-one\nf:2:two 2\nf-3-caf\ufffd three"
        assert await box.refusal("grep", pattern="f(") == "invalid_input"

    async def test_a_match_in_a_huge_line_gives_a_window(self, box: Rig) -> None:
        await box.put({"min.js": "x" * 2_500_000 + "needle" + "y" * 2_500_000})
        text = await box.ok("grep", pattern="needle")
        assert text == f"min.js:1:…{'x' * 100}needle{'y' * 194}…"

    async def test_a_leading_dash_is_text(self, box: Rig) -> None:
        await box.ok("write", path="-d/--help", content="--version $(x)\n")
        assert await box.ok("grep", pattern="--version", path="-d") == "-d/--help:1:--version $(x)"
        assert await box.ok("glob", pattern="-d/--*") == "-d/--help"
        assert await box.ok("ls", path="-d") == "-d/--help"
        assert await box.ok("read", path="-d/--help") == "1\t--version $(x)"

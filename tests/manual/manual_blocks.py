"""Takes the fenced blocks out of a Markdown page, and the commands out of those."""

import re
import textwrap
from dataclasses import dataclass

FENCED = re.compile(r"^[ >]*(```+|~~~+) *(.*)\n((?:.*\n)*?)[ >]*\1$", re.MULTILINE)
PROMPT = re.compile(r"(\w*)\$ +(.*)|(\w+)# +(.*)")
TYPED = re.compile(r">>? (.*)")


@dataclass
class Block:
    language: str
    text: str


@dataclass
class Command:
    text: str
    host: str = ""


def blocks(page: str) -> list[Block]:
    assert not re.search("```|~~~", FENCED.sub("", page)), "a fence is not closed"
    return [Block(language, textwrap.dedent(text)) for _, language, text in FENCED.findall(page)]


def commands(block: Block) -> list[Command]:
    """One for each line. In a console, `head$` names a host, `>` is typed to the command, and the rest is output."""
    lines = block.text.replace("\\\n", "").splitlines()
    if block.language == "sh":
        return [Command(line) for line in lines if line.strip() and not line.startswith("#")]
    if block.language != "console":
        return []
    assert PROMPT.fullmatch(lines[0]), f"a console block starts with no prompt: {lines[0]}"
    found = []
    for number, line in enumerate(lines):
        if prompt := PROMPT.fullmatch(line):
            host, text = prompt.group(1, 2) if prompt[2] else prompt.group(3, 4)
            found.append(Command(text + typed(lines[number + 1 :]), host))
    return found


def typed(lines: list[str]) -> str:
    """What is typed before the next prompt, as a here-document."""
    entries = ""
    for line in lines:
        if PROMPT.fullmatch(line):
            break
        if entry := TYPED.fullmatch(line):
            entries += entry[1] + "\n"
    return entries and f" <<'TYPED'\n{entries}TYPED"

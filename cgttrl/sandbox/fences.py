"""Fenced code blocks in a model's response."""

import re
import textwrap

# Models also open a block at the end of a sentence, and close one at the end of its last line.
_OPENING = re.compile(r"\s*+(`{3,}+)[^`]*|(?:[^`]|`{1,2}+(?!`))*+(`{3,}+)[\w+#.-]*+\s*")


def code_blocks(text: str) -> list[str]:
    """The code of each block, in order. A block that is empty, or was cut off before its end, does not count."""
    blocks: list[str] = []
    lines: list[str] = []
    fence = ""
    for line in text.replace("\r\n", "\n").split("\n"):
        if not fence:
            if opening := _OPENING.fullmatch(line):
                fence = opening[1] or opening[2]
        elif line.rstrip().endswith(fence):
            last = line.rstrip().rstrip("`")
            blocks.append(textwrap.dedent("".join(lines) + (last + "\n" if last.strip() else "")))
            lines, fence = [], ""
        else:
            lines.append(line + "\n")
    return [block for block in blocks if block.strip()]

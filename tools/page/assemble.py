"""Inlines the page's style sheet and scripts, and writes the page as two C arrays: the text before
the plan and the text after it.

usage: assemble.py OUTPUT.c PAGE.html PART...
"""

import re
import sys
from pathlib import Path

BYTES_PER_LINE = 24
PLAN_MARK = "{{plan}}"


def inline_parts(page: str, parts: dict[str, str]) -> str:
    page = re.sub(
        r'<link rel="stylesheet" href="(.+?)">',
        lambda link: f"<style>\n{parts[link[1]]}</style>",
        page,
    )
    return re.sub(
        r'<script src="(.+?)"></script>',
        lambda script: f"<script>\n{parts[script[1]]}</script>",
        page,
    )


def c_array(name: str, text: str) -> str:
    """Writes a byte array, because C limits the length of a string literal."""
    data = text.encode() + b"\0"
    lines = (data[i : i + BYTES_PER_LINE] for i in range(0, len(data), BYTES_PER_LINE))
    body = "".join(f"    {','.join(map(str, line))},\n" for line in lines)
    return f"const unsigned char {name}[] = {{\n{body}}};\n"


def write_source(output: Path, page: Path, parts: list[Path]) -> None:
    texts = {path.name: path.read_text(encoding="utf-8") for path in parts}
    before, after = inline_parts(page.read_text(encoding="utf-8"), texts).split(PLAN_MARK)
    output.write_text(c_array("page_before_plan", before) + c_array("page_after_plan", after))


if __name__ == "__main__":
    write_source(Path(sys.argv[1]), Path(sys.argv[2]), [Path(part) for part in sys.argv[3:]])

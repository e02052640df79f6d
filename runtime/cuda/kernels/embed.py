"""Turns the device headers into a C table, so that NVRTC can include them at run time.

usage: embed.py OUTPUT.c HEADER...
"""

import sys
from pathlib import Path

BYTES_PER_LINE = 24


def byte_array(name: str, data: bytes) -> str:
    """Bytes, and not a string literal, whose length C limits."""
    lines = (data[i : i + BYTES_PER_LINE] for i in range(0, len(data), BYTES_PER_LINE))
    body = "".join("    " + "".join(f"{byte}," for byte in line) + "\n" for line in lines)
    return f"static const char {name}[] = {{\n{body}    0,\n}};\n\n"


def include_name(path: Path) -> str:
    """A header's path below this folder. The one header from elsewhere has its bare name."""
    folder = Path(__file__).resolve().parent
    path = path.resolve()
    return path.relative_to(folder).as_posix() if folder in path.parents else path.name


def main(output: Path, headers: list[Path]) -> None:
    arrays = "".join(byte_array(f"text_{i}", path.read_bytes()) for i, path in enumerate(headers))
    names = ", ".join(f'"{include_name(path)}"' for path in headers)
    texts = ", ".join(f"text_{i}" for i in range(len(headers)))

    output.write_text(
        '#include "runtime/cuda/codegen/kernel.h"\n\n'
        f"{arrays}"
        f"const char *const kernel_header_names[] = {{{names}}};\n"
        f"const char *const kernel_header_texts[] = {{{texts}}};\n"
        f"const int kernel_header_count = {len(headers)};\n"
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), [Path(argument) for argument in sys.argv[2:]])

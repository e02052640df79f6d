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


def main(output: Path, headers: list[Path]) -> None:
    arrays = "".join(byte_array(f"{path.stem}_text", path.read_bytes()) for path in headers)
    names = ", ".join(f'"{path.name}"' for path in headers)
    texts = ", ".join(f"{path.stem}_text" for path in headers)

    output.write_text(
        '#include "runtime/cuda/kernel.h"\n\n'
        f"{arrays}"
        f"const char *const kernel_header_names[] = {{{names}}};\n"
        f"const char *const kernel_header_texts[] = {{{texts}}};\n"
        f"const int kernel_header_count = {len(headers)};\n"
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), [Path(argument) for argument in sys.argv[2:]])

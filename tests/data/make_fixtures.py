"""Writes the files in fixtures/ with NumPy and safetensors themselves.

They are checked in, so that the tests need no Python packages.
"""

from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

FOLDER = Path(__file__).with_name("fixtures")
VALUES = np.array([[1, -2, 3], [-4, 5, -6]])


def save_npy(name: str, array: Any, version: tuple[int, int] = (1, 0)) -> None:
    with (FOLDER / f"{name}.npy").open("wb") as file:
        np.lib.format.write_array(file, array, version)


def main() -> None:
    f32 = VALUES.astype(np.float32)
    bf16 = VALUES.astype(ml_dtypes.bfloat16)

    save_npy("f32", f32)
    save_npy("f32_version_2", f32, (2, 0))
    save_npy("f32_version_3", f32, (3, 0))
    save_npy("f32_fortran", np.asfortranarray(f32))
    save_npy("s16_big_endian", VALUES.astype(">i2"))
    save_npy("c64_big_endian", VALUES.astype(">c8"))
    save_npy("bf16", bf16)
    save_npy("f8e4m3fn", VALUES.astype(ml_dtypes.float8_e4m3fn))
    save_npy("f8e5m2", VALUES.astype(ml_dtypes.float8_e5m2))
    save_npy("f4e2m1fn", np.array([[0.5, -1.5, 6], [-6, 3, 0]], ml_dtypes.float4_e2m1fn))
    save_npy("s4", VALUES.astype(ml_dtypes.int4))
    save_npy("s8", VALUES.astype(np.int8))
    save_npy("structured", np.zeros(2, dtype=[("a", "<f4")]))

    s8 = VALUES.astype(np.int8)
    save_file({"x": s8, "weights": f32}, FOLDER / "named.safetensors", {"format": "np"})
    save_file({"0": s8, "1": f32}, FOLDER / "numbered.safetensors")
    save_file({"weights": bf16}, FOLDER / "weights.safetensors")


if __name__ == "__main__":
    main()

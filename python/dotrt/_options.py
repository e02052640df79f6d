"""dotrt.Options: the settings with which a program is compiled."""

from dataclasses import dataclass

from .errors import InvalidError


@dataclass(frozen=True, kw_only=True)
class Options:
    allow_tf32: bool = False
    """f32 dots below the highest precision may use TF32."""

    allow_fast_fp8: bool = False
    """fp8 dots at the default precision may use fast, less precise accumulation."""

    allow_atomics: bool = False
    """cuBLASLt may reduce a split-K GEMM in place in the result, using atomic counters."""

    reassociate: bool = False
    """A chain of dots may be multiplied in a cheaper order."""

    tune: bool = False
    """Autotunes at the first call with each set of shapes, or bucket of sizes, unless the cache has
    the results."""

    solver: str | None = None
    """A solver to use for every thunk that it supports."""

    disable_passes: str | None = None
    """Names of passes, separated by commas."""

    max_branches: int | None = None
    """The most steps that may run concurrently."""

    max_workspace_bytes: int | None = None
    """A limit on the scratch memory of one call."""

    constants: tuple[int, ...] = ()
    """The numbers of the parameters whose arrays do not change, so that they are packed once."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "constants", tuple(self.constants))
        if not all(0 <= number < 2**31 for number in self.constants):
            raise InvalidError(f"constants is {self.constants}, but must be numbers of parameters")

        for name, bits in (("max_branches", 32), ("max_workspace_bytes", 63)):
            value = getattr(self, name)
            if value is not None and not 0 < value < 2**bits:
                raise InvalidError(f"{name} is {value}, but must be from 1 to {2**bits - 1}")


def check_options(options: object, has_numbered_parameters: bool = False) -> None:
    if options is not None and not isinstance(options, Options):
        raise TypeError(f"options must be a dotrt.Options, not a {type(options).__name__}")
    if options and options.constants and not has_numbered_parameters:
        raise InvalidError(
            "only compile and load take `constants`: jit has `constant_argnums`, and "
            "torch.compile the option 'freeze'"
        )

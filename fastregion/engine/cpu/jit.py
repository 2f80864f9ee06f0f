"""How kernels are compiled: without the GIL, without allocation, and cached on disk.

Two idioms recur in kernels. `+ 0` widens an integer to int64, so that a step compiles once and a variable keeps one
type. An index in `np.uint64` spares Numba's test for a negative one.
"""

import contextlib
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numpy.typing import NDArray

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])

# Callers allocate, so kernels need no reference counts (`_nrt`), which cost an atomic for each array passed.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}

_HERE = Path(__file__).parent
_SOURCES = [_HERE.parent / "contract.py", *sorted(_HERE.glob("*.py"))]
_FINGERPRINT = hashlib.sha256(b"".join(map(Path.read_bytes, _SOURCES))).hexdigest()[:12]


class _EngineFiles(CompileResultCacheImpl):
    """Each version of the engine has its own files.

    Numba watches only a kernel's own source file, and would keep stale code when a step in another changes. It also
    unpickles an old index before it checks it, which fails if that names a type that is gone.
    """

    def get_filename_base(self, fullname: str, abiflags: str) -> str:
        return f"{super().get_filename_base(fullname, abiflags)}-{_FINGERPRINT}-{numba.config.BOUNDSCHECK or 0}"


class _EngineCache(FunctionCache):
    _impl_class = _EngineFiles

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(OSError):  # a full disk costs only the time to compile again
            super().save_overload(sig, data)


def kernel(function: Function) -> Function:
    """Compile a function that Python calls."""
    compiled = numba.njit(**_OPTIONS)(function)
    with contextlib.suppress(RuntimeError):  # no folder is writable, so each process compiles for itself
        compiled._cache = _EngineCache(function)
    return cast(Function, compiled)


def step(function: Function) -> Function:
    """Compile a function that only kernels call. It is inlined, which spares passing its arrays field by field."""
    return cast(Function, numba.njit(**_OPTIONS, no_cpython_wrapper=True, forceinline=True)(function))

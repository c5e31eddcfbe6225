"""Numba JIT decorators with an on-disk cache. Each node compiles a kernel once for all of its MPI ranks.

Only this file uses names outside Numba's public and extension interfaces. Check them before raising the bound on its
version: `numba.core`, a dispatcher's `_cache` and `compile`, a compile result's `_reduce`, `_rebuild`, `library` and
`fndesc`, `magic_tuple`, `call_conv`, and the options `_nrt` and `no_*_wrapper`.
"""

import logging
import pickle
import signal
import sys
import threading
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils, serialize
from numba.core.base import BaseContext
from numba.core.compiler import CompileResult
from numba.core.dispatcher import Dispatcher
from numba.core.runtime import rtsys
from numba.core.typing import Signature
from numba.extending import intrinsic, overload, register_jitable

from hpcfs.kernels.cache import CacheEntry, compute_digest, get_cache_directory
from hpcfs.stage import COMPILE_TIMER

log = logging.getLogger("hpcfs")

Function = Callable[..., Any]

_TOOLCHAIN = sys.implementation.cache_tag, numba.__version__, llvmlite.__version__, np.__version__
_COMPILE_LOCK = threading.RLock()
"""Serializes the threads of one process, which a file lock does not do."""
_HELPER_OPTIONS: dict[str, str | bool] = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}

_Variant = tuple[str, tuple[types.Type, ...]]
"""The name and argument types of a function decorated with `jit_separately`."""
_SEPARATE_FUNCTIONS: dict[str, Dispatcher] = {}
_LINKED_VARIANTS: dict[str, _Variant] = {}
"""Maps each linker symbol to its variant."""


@cache
def _log_compilation_once() -> None:
    log.info("Compiling kernels for this CPU; later runs will reuse them.")


@cache
def _compute_source_stamp(module_name: str) -> int:
    """Return a checksum of `module_name` and its hpcfs dependencies, which Numba's own cache does not track."""
    module = sys.modules[module_name]
    values = list(vars(module).values())
    dependencies = {v.__name__ if isinstance(v, ModuleType) else str(getattr(v, "__module__", "")) for v in values}
    stamp = zlib.crc32(Path(str(module.__file__)).read_bytes())
    for dependency in sorted(dependencies - {module_name}):
        if dependency.startswith("hpcfs."):
            stamp = zlib.crc32(str(_compute_source_stamp(dependency)).encode(), stamp)
    return stamp


@contextmanager
def _preserve_interrupts() -> Iterator[None]:
    """Re-raise KeyboardInterrupt on exit, because one raised inside an LLVM callback is discarded."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    interrupted = False

    def handle_interrupt(*_: object) -> None:
        nonlocal interrupted
        interrupted = True
        raise KeyboardInterrupt

    try:
        signal.signal(signal.SIGINT, handle_interrupt)
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if interrupted:
            raise KeyboardInterrupt from None


def _is_numeric_type(value_type: types.Type) -> bool:
    if isinstance(value_type, types.Tuple | types.UniTuple):
        return all(map(_is_numeric_type, value_type))
    return isinstance(value_type, types.Number | types.Boolean | types.NoneType)


def _link_variant(variant: _Variant) -> tuple[str, Signature]:
    """Load or compile `variant`, register it under a process-independent symbol, and return symbol and signature."""
    name, arguments = variant
    _SEPARATE_FUNCTIONS[name].compile(arguments)
    compiled = _SEPARATE_FUNCTIONS[name].overloads[arguments]
    symbol = f"hpcfs_{compute_digest(name, str(arguments))}"
    binding.add_symbol(symbol, compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))
    _LINKED_VARIANTS[symbol] = variant
    return symbol, compiled.signature


class _KernelCache:
    """Replacement for Numba's cache, whose index can point to the wrong code after concurrent writes."""

    def __init__(self, dispatcher: Dispatcher, function: Function) -> None:
        self.dispatcher = dispatcher
        self.name = f"{function.__module__}.{function.__name__}"
        self.source_stamp = _compute_source_stamp(function.__module__)  # before the files can change

    @property
    def cache_path(self) -> str:
        return get_cache_directory()

    def _get_entry(self, signature: Signature) -> CacheEntry:
        cpu = self.dispatcher.targetctx.codegen().magic_tuple()
        variant = compute_digest(str(signature), cpu, _TOOLCHAIN, bool(numba.config.BOUNDSCHECK), int(numba.config.OPT))
        return CacheEntry(self.name, variant, self.source_stamp)

    def compile(self, signature: Signature) -> Function:
        entry = self._get_entry(signature)
        with _preserve_interrupts(), _COMPILE_LOCK, COMPILE_TIMER.pause(), entry.lock_compilation():
            return type(self.dispatcher).compile(self.dispatcher, signature)

    def load_overload(self, signature: Signature, context: BaseContext) -> CompileResult | None:
        code = self._get_entry(signature).read()
        if code is None:
            _log_compilation_once()
            return None
        # Numba's own cache first imports all that compiling needs, which costs each rank half a second.
        rtsys.initialize(context)
        callees, reduced = pickle.loads(code)
        for variant in callees:
            _link_variant(variant)
        return CompileResult._rebuild(context, *pickle.loads(reduced))

    def save_overload(self, signature: Signature, compiled: CompileResult) -> None:
        if not _is_numeric_type(compiled.signature.return_type):
            raise TypeError(f"kernel {self.name} may return only numbers; let its caller pass arrays to fill")
        if compiled.library.has_dynamic_globals:
            raise TypeError(f"kernel {self.name} holds an address of this process; pass large arrays as arguments")
        reduced = serialize.dumps(compiled._reduce())
        callees = [variant for symbol, variant in _LINKED_VARIANTS.items() if symbol.encode() in reduced]
        self._get_entry(signature).write(serialize.dumps((callees, reduced)))


def _jit_with_cache(function: Function, **options: str | bool) -> Dispatcher:
    dispatcher: Dispatcher = numba.njit(**options)(function)
    dispatcher._cache = _KernelCache(dispatcher, function)
    dispatcher.compile = dispatcher._cache.compile
    return dispatcher


def kernel(function: Function) -> Dispatcher:
    """Compile `function` as a cached entry point for Python callers that releases the GIL.

    It may return only numbers: Numba runs Python code to box an array, and turns a Ctrl-C there into a SystemError.
    """
    return _jit_with_cache(function, nogil=True, error_model="numpy")


def jit_separately(function: Function) -> Function:
    """Compile and cache a large `function` once, instead of optimizing it per caller. It may return only numbers."""
    name = f"{function.__module__}.{function.__name__}"
    _SEPARATE_FUNCTIONS[name] = _jit_with_cache(function, **_HELPER_OPTIONS)

    @intrinsic
    def call_function(_: object, *arguments: types.Type) -> tuple[Signature, Function]:
        symbol, signature = _link_variant((name, arguments))

        def emit_ir(context: BaseContext, builder: ir.IRBuilder, _: object, packed: Sequence[ir.Value]) -> ir.Value:
            convention, values = context.call_conv, cgutils.unpack_tuple(builder, packed[0])
            function_type = convention.get_function_type(signature.return_type, signature.args)
            callee = cgutils.get_or_insert_function(builder.module, function_type, symbol)
            status, result = convention.call_function(builder, callee, signature.return_type, signature.args, values)
            with cgutils.if_unlikely(builder, status.is_error):
                convention.return_status_propagate(builder, status)
            return result

        return signature.return_type(types.StarArgTuple.from_types(arguments)), emit_ir

    call_function.__module__ = function.__module__  # for dependency tracking
    return call_function


def check_span(context: BaseContext, builder: ir.IRBuilder, first: ir.Value, count: int, size: ir.Value) -> None:
    """If NUMBA_BOUNDSCHECK=1, emit code that raises IndexError unless `count` items from `first` fit in `size`."""
    if numba.config.BOUNDSCHECK:
        for index in (first, builder.add(first, first.type(count - 1))):
            cgutils.do_boundscheck(context, builder, index, size)


def jit_helper(function: Function) -> Dispatcher:
    """Compile `function` for calls from kernels only, without a Python wrapper."""
    return numba.njit(**_HELPER_OPTIONS)(function)


def jit_no_refcount(function: Function) -> Dispatcher:
    """Compile a helper without reference counting. `function` may not allocate or return arrays."""
    return numba.njit(_nrt=False, **_HELPER_OPTIONS)(function)


def jit_fastmath(function: Function) -> Dispatcher:
    """Compile like `jit_no_refcount`, but allow reassociated sums. Results are deterministic for one CPU type."""
    return numba.njit(_nrt=False, fastmath={"reassoc", "contract"}, **_HELPER_OPTIONS)(function)


def jitable(function: Function) -> Function:
    """Return `function` unchanged for Python callers, and register it for compilation inside kernels."""
    return register_jitable(error_model="numpy")(function)


def dispatch_by_type(implementations: dict[type, Function], allocates: bool = True) -> Function:
    """Return a function that calls the entry of `implementations` for the type of its first argument.

    In kernels the implementation is compiled directly, because each call level re-optimizes all the code below it.
    """

    def call_function(*args: object) -> object:
        return implementations[type(args[0])](*args)

    @overload(call_function, strict=False, jit_options=_HELPER_OPTIONS | {"_nrt": allocates})
    def select_implementation(*args: types.BaseNamedTuple) -> Function:
        return implementations[args[0].instance_class]

    call_function.__module__ = sys._getframe(1).f_globals["__name__"]  # for dependency tracking
    return call_function

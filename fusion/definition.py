"""`FusionDefinition`: the frontend's recorder, joined to the compiler."""

import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Self

import torch
from torch.compiler import is_dynamo_compiling

from frontend.dtypes import DataType
from frontend.errors import FusionError, InternalError, extend_message, rename_call
from frontend.older import OlderRecorder
from frontend.source import FUNCTION, format_definition
from fusion.cache import FusionCache, LruFusionCache
from fusion.repro import repro_script
from fusion.runtime.facts import flatten, listed
from fusion.runtime.placement import DeviceLike, check_options, place

if TYPE_CHECKING:  # The compiler loads with the first definition, which halves the time to import.
    from fusion.autograd import FusedFunction
    from fusion.explain.explanation import Explanation
    from fusion.runtime.executor import Executor


class FusionDefinition(OlderRecorder):
    """Record ops inside `with FusionDefinition() as fd:`, then call `fd.execute(inputs)`."""

    def __init__(self, id: int | None = None, max_length: int = 1024) -> None:
        """The arguments are those of nvFuser's older frontend, and are ignored."""
        super().__init__()
        self._default_backend = os.environ.get("FUSION_BACKEND") or None
        self._executor: Executor | None = None
        self._last_repro_script: str | None = None

    def __exit__(self, error_type: type | None, *details: object) -> None:
        super().__exit__(error_type, *details)
        if self._graph and (self._graph.outputs or self._graph.returns):
            from fusion.runtime.executor import Executor

            self._executor = FusionCache.get()._shared(Executor(self._graph))

    if not TYPE_CHECKING:  # which would then let the call pass

        def __call__(self, *inputs: Any, **options: Any) -> None:
            raise TypeError(
                "FusionDefinition: is not called; write fd.execute([a, b]), "
                "or fd.as_function()(a, b) for autograd"
            )

    def __reduce__(self) -> tuple[Any, ...]:
        recording = _Recording(self) if self._was_entered else None
        return self._restored, (recording,), self.__getstate__()

    def __getstate__(self) -> Any:
        """The user's own attributes. A subclass with slots has a pair of dicts."""
        state, ours = super().__getstate__(), vars(FusionDefinition())
        theirs = {name: value for name, value in vars(self).items() if name not in ours}
        return (theirs, state[1]) if isinstance(state, tuple) else theirs

    @classmethod
    def _restored(cls, recording: "_Recording | str | None") -> Self:
        """Pickles name this method and pass it the text of `repr`, so both must stay."""
        plain = FusionDefinition()  # a subclass's methods have had their effect on that text
        if isinstance(recording, str):
            scope: dict[str, Any] = {"FusionDefinition": FusionDefinition, "DataType": DataType}
            exec(compile(recording, "<repr of an unpickled definition>", "exec"), scope)
            with plain:
                scope[FUNCTION](plain)
        source = recording.fd if isinstance(recording, _Recording) else plain
        fd = object.__new__(cls)
        vars(fd).update({name: vars(source)[name] for name in vars(plain)})
        return fd

    def execute(
        self,
        inputs: Iterable[Any],
        *,
        device: DeviceLike = None,
        out: Sequence[torch.Tensor] | None = None,
        backend: str | None = None,
        tune: bool = False,
        save_repro_inputs: bool = False,
        print_repro: bool = False,
        _enable_options: Sequence[str] = (),
        _disable_options: Sequence[str] = (),
    ) -> list[torch.Tensor]:
        """Run on these tensors and numbers, given in the order of their definition.

        `out` takes the results in place of new tensors. `backend` is "triton" (the default on a
        GPU), "torch" (unfused; the default on the CPU) or "interpreter" (the kernels, on the CPU).
        `tune` times several schedules for each kernel on the GPU, and keeps the fastest on disk.
        `save_repro_inputs` serves `last_repro_script`, and `print_repro` prints that script.
        nvFuser's two lists of options are accepted and ignored.
        """
        if is_dynamo_compiling():  # which would trace our compiler
            return torch.compiler.disable(self.execute)(
                inputs,
                device=device,
                out=out,
                backend=backend,
                tune=tune,
                save_repro_inputs=save_repro_inputs,
                print_repro=print_repro,
            )
        executor = self._executor or self._recorded()
        arguments = inputs if type(inputs) is list else listed(inputs)
        if save_repro_inputs:
            self._last_repro_script = self.repro_script_for(arguments)
        if print_repro:
            print(self.repro_script_for(arguments))
        backend = self._default_backend if backend is None else backend
        try:
            return executor.execute(arguments, out, device, backend, tune)
        except FusionError as error:
            self._complete(error, arguments)
            raise

    def as_function(self, *, backend: str | None = None) -> "FusedFunction":
        """`f(*inputs)`, which returns a tuple and takes part in torch's autograd.

        Its backward pass is derived from the definition and fused. Both run on `backend`, which
        is as in `execute`.
        """
        from fusion.autograd import FusedFunction

        try:
            return FusedFunction(self, backend)
        except (NotImplementedError, ValueError) as error:
            rename_call(error, "as_function")
            raise

    def explain(self, inputs: Iterable[Any], target: str | None = None) -> "Explanation":
        """The kernels that `execute` would launch, without compiling or running them.

        Inputs may be meta tensors. `target` is "a100", "h100", "h200" or "b200"; by default the
        current card, or "h100" without one.
        """
        from fusion.explain.explanation import Explanation

        executor, arguments = self._recorded(), flatten(inputs)
        try:
            return Explanation.of(executor.explain(arguments, target))
        except FusionError as error:
            self._complete(error, arguments)
            raise

    def validate(
        self,
        inputs: Iterable[Any],
        reference_outputs: Sequence[torch.Tensor] | None = None,
        device: DeviceLike = None,
        **execute_kwargs: Any,
    ) -> list[torch.Tensor]:
        """`execute`, with the results checked against these, or else against unfused ops.

        A mismatch raises `AssertionError` with references, and `FusionError` without.
        """
        from fusion.runtime.validation import check_results, expect

        executor, arguments = self._recorded(), flatten(inputs)
        backend = execute_kwargs.get("backend") or self._default_backend
        check_options(device, backend, False)
        try:
            call = executor.bind(arguments)
            target, _ = place(call.device, device, backend)
            expected = expect(call, arguments, target, reference_outputs is not None)
        except FusionError as error:
            self._complete(error, arguments)
            raise
        results = self.execute(arguments, device=device, **execute_kwargs)
        written = [arguments[at] for at in sorted(call.destinations)]
        check_results(expected, results, written, reference_outputs)
        return results

    def repro_script_for(self, inputs: Iterable[Any] | None = None) -> str:
        """A script that records this definition and, given inputs, runs it on random ones alike."""
        return repro_script(repr(self), None if inputs is None else flatten(inputs))

    def last_repro_script(self) -> str:
        """`repro_script_for` the inputs of the last call with `save_repro_inputs=True`."""
        if self._last_repro_script is None:
            raise AssertionError(
                "last_repro_script: call execute with save_repro_inputs=True first"
            )
        return self._last_repro_script

    def _share_through(self, cache: LruFusionCache) -> None:
        self._executor = cache._shared(self._recorded())

    def _recorded(self) -> "Executor":
        self._record_definition()
        if self._graph is None:
            raise NotImplementedError(
                "execute: no definition; a `with fd:` block must first end without an error"
            )
        if self._executor is None:
            raise NotImplementedError("execute: the definition has no output; call add_output")
        return self._executor

    def _complete(self, error: FusionError, arguments: list[Any]) -> None:
        """With what only this definition knows, as equal ones share the executor."""
        statements = self.ops._transcript.statements
        if error.statement is not None and error.statement < len(statements):
            extend_message(error, f"  {statements[error.statement].line}")
        if isinstance(error, InternalError):
            script = self.repro_script_for(arguments)
            extend_message(error, f"Please report it, with this script:\n\n{script}")


class _Recording:
    """Copies of a definition share it, and so keep the user's lines. A pickle holds its text."""

    def __init__(self, fd: FusionDefinition) -> None:
        self.fd = fd

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[type, tuple[str]]:
        if self.fd._graph is None:
            raise FusionError("pickle: a `with fd:` block must first end without an error")
        return str, (format_definition(self.fd.ops._transcript.statements),)

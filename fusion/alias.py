"""Answers to nvFuser's two package names, for clients whose imports cannot be edited."""

import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from typing import Any, NoReturn

from frontend.errors import FusionError

NAMES = ("nvfuser_direct", "nvfuser")
# Lightning Thunder imports these before it knows whether it needs them.
UNSUPPORTED = ("multidevice", "ParallelType")


class _Unsupported:
    def __init__(self, name: str) -> None:
        self._name = name

    def __call__(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise NotImplementedError(
            f"{self._name}: nvFuser's multi-device API is not supported; use execute_with_dtensors"
        )

    def __getattr__(self, attribute: str) -> NoReturn:
        if attribute.startswith("_"):  # which tools such as `inspect` probe
            raise AttributeError(attribute)
        self()


def install_as_nvfuser() -> None:
    """Make `import nvfuser_direct` and `import nvfuser` give this API, in this process."""
    ours = sys.modules["fusion"]
    for name in NAMES:
        found = sys.modules.get(name)
        if found and getattr(found, "FusionDefinition", None) is not ours.FusionDefinition:
            raise FusionError(
                f"install_as_nvfuser: must come before any import of {name}; got {found!r}"
            )
    for name in NAMES:
        if not sys.modules.get(name):
            alias = module_from_spec(ModuleSpec(name, None, is_package=True))
            vars(alias).update({each: _Unsupported(each) for each in UNSUPPORTED})
            vars(alias).update({each: getattr(ours, each) for each in ours.__all__})
            vars(alias)["__version__"] = ours.version()
            sys.modules[name], sys.modules[f"{name}.pytorch_utils"] = alias, ours.pytorch_utils

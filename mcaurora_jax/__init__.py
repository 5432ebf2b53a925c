"""Quality-diversity search with learned descriptors."""

import importlib.util
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mcaurora_jax._exports import *  # noqa: F403


def __getattr__(name: str) -> Any:
    # Everything loads on first use, so that the command line can answer without importing JAX.
    if importlib.util.find_spec(f"{__name__}.{name}"):
        return importlib.import_module(f"{__name__}.{name}")
    exports = importlib.import_module(f"{__name__}._exports")
    if name not in ("__all__", *exports.__all__):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(exports, name)


def __dir__() -> list[str]:
    return __getattr__("__all__")

"""Adds a user's activation to the table, once it has proved to be one."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from explorer.dtypes import Array
from explorer.errors import ExplorerError
from explorer.recognise.activations import ACTIVATIONS, BUILT_IN, Activation, CustomOp
from explorer.recognise.curve import INPUT, NUMBER
from explorer.recognise.primitives import PRIMITIVES, REARRANGE

_SAMPLE = np.linspace(-7.9, 8.3, 101)
_TAIL = np.geomspace(9, 1e30, 120).astype(np.float32).astype(np.float64)


def define_activation(
    name: str,
    function: Callable[[Array], Array],
    op: str,
    *,
    domain: str = "",
    attributes: Mapping[str, object] | None = None,
) -> Activation:
    """Make models that are opened from now on show `function`, and fuse it to `op`.

    `function` maps a NumPy array to one of the same shape. `op` is a standard ONNX op, an op of
    your own `domain`, or a MIL op such as "softsign". Defining a name again replaces it.
    """
    if not isinstance(name, str) or not name.isidentifier():
        raise ExplorerError(f"An activation's name is a word such as 'softsign', not {name!r}.")
    if name in (*BUILT_IN, *PRIMITIVES, REARRANGE, INPUT, NUMBER):
        raise ExplorerError(f"The name {name!r} is built in. Choose another.")
    if not (isinstance(op, str) and op and isinstance(domain, str)):
        raise ExplorerError(f"{name}: `op` and `domain` are names, not {op!r} and {domain!r}.")
    if not isinstance(attributes, Mapping | None):
        raise ExplorerError(f"{name}: `attributes` is a dict, not {attributes!r}.")
    x, values = _checked_values(name, function)
    custom = CustomOp(op, domain, dict(attributes or {}))
    _check_op(name, custom, x, values)
    ACTIVATIONS[name] = Activation(name, name, function, op=custom)
    return ACTIVATIONS[name]


def forget_activation(name: str) -> None:
    """Undo `define_activation`."""
    if name in BUILT_IN or ACTIVATIONS.pop(name, None) is None:
        raise ExplorerError(f"{name!r} is not an activation that you defined.")


def _checked_values(name: str, function: Callable[[Array], Array]) -> tuple[Array, Array]:
    """Points from both tails and between them, and the function's values there."""

    def call(x: Array) -> Array:
        given = x.copy()
        try:
            with np.errstate(all="ignore"):
                y = function(given)
        except Exception as error:
            raise ExplorerError(
                f"{name}: calling the function on a NumPy array raised "
                f"{type(error).__name__}: {error}"
            ) from error
        if not isinstance(y, np.ndarray) or (y.shape, y.dtype) != (x.shape, x.dtype):
            got = f"{y.dtype}{list(y.shape)}" if isinstance(y, np.ndarray) else type(y).__name__
            raise ExplorerError(f"{name}: given float64{list(x.shape)}, it returned {got}.")
        if not np.array_equal(given, x):
            raise ExplorerError(f"{name}: the function changes its argument in place.")
        return y

    values = call(_SAMPLE)
    if not np.isfinite(values).all():
        raise ExplorerError(
            f"{name}: it is not finite at x = {_SAMPLE[~np.isfinite(values)][0]:g}."
        )
    if not np.allclose(call(_SAMPLE[:9:-3]), values[:9:-3], rtol=1e-12, atol=1e-15):
        raise ExplorerError(f"{name}: it is not elementwise: a result depends on other elements.")
    if np.abs(np.diff(values, 2)).max() <= 1e-12 * np.abs(values).max():
        raise ExplorerError(f"{name}: it is a straight line, so there is nothing to fuse.")
    x = np.concatenate([_SAMPLE, _TAIL, -_TAIL])
    values = call(x)
    return x[np.isfinite(values)], values[np.isfinite(values)]


def _check_op(name: str, custom: CustomOp, x: Array, values: Array) -> None:
    # MIL's ops are lower case, and the Core ML format checks them when it emits one.
    if custom.domain or not custom.name.islower():
        from explorer.formats.onnx.custom_ops import check_op

        check_op(name, custom, x, values)

"""How large a difference still counts as rounding."""

from collections.abc import Iterable

from explorer.dtypes import FLOATS, epsilon

# At a site, as a share of |x|: kernels get a gate right to a few steps of 1, not of the gate.
# float64 is held to float32's step, since fused ops store alpha and other constants in float32.
AT_SITE = {"float64": 1.2e-7, "float32": 1e-6, "float16": 2e-3, "bfloat16": 1.6e-2}
# At an output, as a share of the element plus the typical element.
AT_OUTPUT = {"float64": 1e-6, "float32": 1e-4, "float16": 1e-2, "bfloat16": 8e-2}
# Past this share, outputs that rounding alone moves so far are no evidence either way.
LARGEST_EXCUSED = 0.25


def alpha_rounding(dtype: str) -> float:
    """As a share of alpha. Backends take an alpha within 1e-6 of 1 for 1."""
    return max(epsilon(dtype), 1.1e-6)


def coarsest(dtypes: Iterable[str | None], default: str = "float32") -> str:
    return max((dtype for dtype in dtypes if dtype in FLOATS), key=epsilon, default=default)

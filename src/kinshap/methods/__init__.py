"""How coalitions are chosen and combined."""

from kinshap.methods.amortized import Amortized
from kinshap.methods.auto import Auto
from kinshap.methods.base import Estimate, Method, Stopping
from kinshap.methods.divisive.method import Divisive
from kinshap.methods.exact import Exact
from kinshap.methods.kernel import Kernel
from kinshap.methods.permutation import Permutation

METHODS: dict[str, type[Method]] = {
    "auto": Auto,
    "exact": Exact,
    "kernel": Kernel,
    "permutation": Permutation,
    "divisive": Divisive,
    "amortized": Amortized,
}

__all__ = [
    "METHODS",
    "Amortized",
    "Auto",
    "Divisive",
    "Estimate",
    "Exact",
    "Kernel",
    "Method",
    "Permutation",
    "Stopping",
]

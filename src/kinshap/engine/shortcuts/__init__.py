"""Ways from a model and a dependence to values: sampling, and the closed forms."""

from kinshap.engine.shortcuts.base import Route, Setting
from kinshap.engine.shortcuts.planning import plan_route

__all__ = ["Route", "Setting", "plan_route"]

"""Ways from a model and a dependence to values: sampling, and the closed forms."""

from kinshap.routes.base import Route, Setting
from kinshap.routes.planning import plan_route

__all__ = ["Route", "Setting", "plan_route"]

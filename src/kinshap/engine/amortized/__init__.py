"""`method="amortized"`: values that are learned at set-up, and then predicted."""

from kinshap.engine.amortized.route import AmortizedRoute, obstacle_to_learning

__all__ = ["AmortizedRoute", "obstacle_to_learning"]

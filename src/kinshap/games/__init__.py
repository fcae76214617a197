"""Games that join a model, a dependence and rows."""

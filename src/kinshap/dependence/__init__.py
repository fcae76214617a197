"""How the unknown features of a row are filled in."""

from kinshap.dependence.background import Background
from kinshap.dependence.base import Dependence, NotApplicable, Plan, Sampler
from kinshap.dependence.cluster_gaussian import ClusterGaussian
from kinshap.dependence.copula import Copula
from kinshap.dependence.ctree import CTree
from kinshap.dependence.empirical import Empirical
from kinshap.dependence.gaussian import Gaussian
from kinshap.dependence.marginal import Marginal
from kinshap.dependence.mixture import Mixture

DEPENDENCES: dict[str, type[Dependence]] = {
    "marginal": Marginal,
    "gaussian": Gaussian,
    "cluster_gaussian": ClusterGaussian,
    "copula": Copula,
    "mixture": Mixture,
    "empirical": Empirical,
    "ctree": CTree,
}

__all__ = [
    "DEPENDENCES",
    "Background",
    "CTree",
    "ClusterGaussian",
    "Copula",
    "Dependence",
    "Empirical",
    "Gaussian",
    "Marginal",
    "Mixture",
    "NotApplicable",
    "Plan",
    "Sampler",
]

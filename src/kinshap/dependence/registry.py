"""The dependences by name. A committee draws its members from here, and then joins them."""

from kinshap.dependence.base import Dependence
from kinshap.dependence.latent_tree import LatentTree
from kinshap.dependence.marginal import Marginal
from kinshap.dependence.mixture import Mixture
from kinshap.dependence.neighbours.ctree import CTree
from kinshap.dependence.neighbours.empirical import Empirical
from kinshap.dependence.normal.cluster_gaussian import ClusterGaussian
from kinshap.dependence.normal.copula import Copula
from kinshap.dependence.normal.gaussian import Gaussian

DEPENDENCES: dict[str, type[Dependence]] = {
    "marginal": Marginal,
    "gaussian": Gaussian,
    "cluster_gaussian": ClusterGaussian,
    "copula": Copula,
    "mixture": Mixture,
    "empirical": Empirical,
    "ctree": CTree,
    "latent_tree": LatentTree,
}

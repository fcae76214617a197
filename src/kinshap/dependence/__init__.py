"""How the unknown features of a row are filled in."""

from kinshap.dependence.background import Background
from kinshap.dependence.base import Dependence, NotApplicable, Plan, Sampler, SamplingHints
from kinshap.dependence.causal import Causal
from kinshap.dependence.committee import Committee
from kinshap.dependence.latent_tree import LatentTree
from kinshap.dependence.marginal import Marginal
from kinshap.dependence.mixture import Mixture
from kinshap.dependence.neighbours.ctree import CTree
from kinshap.dependence.neighbours.empirical import Empirical
from kinshap.dependence.normal.cluster_gaussian import ClusterGaussian
from kinshap.dependence.normal.copula import Copula
from kinshap.dependence.normal.gaussian import Gaussian
from kinshap.dependence.registry import DEPENDENCES

DEPENDENCES[Committee.name] = Committee

__all__ = [
    "DEPENDENCES",
    "Background",
    "CTree",
    "Causal",
    "ClusterGaussian",
    "Committee",
    "Copula",
    "Dependence",
    "Empirical",
    "Gaussian",
    "LatentTree",
    "Marginal",
    "Mixture",
    "NotApplicable",
    "Plan",
    "Sampler",
    "SamplingHints",
]

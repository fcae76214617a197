"""The figures of Aasland (2022), Tables 1 to 6."""

_DIVISIVE = [
    f"{join}, {dependence}"
    for join in ("Rescaled", "Unscaled")
    for dependence in ("Gaussian", "cluster Gaussian")
]
_LINEAR = [f"KernelSHAP, {count}" for count in (50, 100, 150, 200)]
_LINEAR += [f"{name}, {size}" for name in _DIVISIVE for size in (3, 6)]
_FOREST = _LINEAR[:2] + [f"{name}, 3" for name in _DIVISIVE]


def _table(labels: list[str], figures: str) -> dict[str, float]:
    return dict(zip(labels, map(float, figures.split()), strict=True))


MAE = {
    1: _table(_LINEAR, ".0928 .0501 .0385 .0332 5.08 .0502 .105 .189 .0273 .0173 .0264 .0153"),
    2: _table(_LINEAR, ".213 .109 .0878 .0714 .421 .256 .165 .103 .0912 .0659 .0743 .0547"),
    3: _table(_LINEAR, ".199 .112 .0878 .0717 .412 .239 .220 .174 .149 .105 .141 .0848"),
    5: _table(_FOREST, ".0119 .00772 .190 .452 .0217 .0217"),
    6: _table(_FOREST, ".0147 .00861 .151 .0851 .0443 .0483"),
}
SKILL = {
    1: _table(_LINEAR, "0 .46 .58 .64 -54 .46 -.13 -1.03 .71 .81 .72 .83"),
    2: _table(_LINEAR, "0 .49 .59 .67 -.97 -.20 .23 .52 .57 .69 .65 .74"),
    3: _table(_LINEAR, "0 .44 .56 .64 -1.07 -.20 -.11 .13 .25 .47 .29 .57"),
    5: _table(_FOREST, "0 .35 -15 -37 -.82 -.82"),
    6: _table(_FOREST, "0 .41 -9.3 -4.8 -2.0 -2.3"),
}
SECONDS = _table(
    ["Exact", *_LINEAR], "82.878 .268 .515 .774 1.036 .265 .743 .241 .779 .249 .746 .231 .771"
)

"""`kinshap demo`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from kinshap.cli.options import Computing
from kinshap.cli.paths import check_outputs
from kinshap.cli.run import Run

_ROWS = 60
_LINES = 10
_TOLERANCE = 0.01
_STORY = (
    "The data: 569 breast tumours from scikit-learn, with 30 measurements each. Many of them, such "
    "as radius, perimeter and area, say nearly the same thing."
)
_QUESTIONS = (
    "Marginal values ask what the model did with a feature, and fill the others in as if they were "
    "unrelated to it. Conditional values ask what knowing it told us, and respect dependence."
)


def demo(
    run: Run,
    out: Annotated[Path, Option(metavar="FILE", help="The report.")] = Path("kinshap-demo.html"),
) -> None:
    """See what respecting dependence changes, on breast-cancer data."""
    check_outputs([out], ("html",), [])
    with run.stage("Loading"):
        from sklearn.datasets import load_breast_cancer

        import kinshap
        from kinshap.cli.case import sample_positions
        from kinshap.cli.loading.fitting import fit_model
        from kinshap.cli.outputs import with_errors
        from kinshap.report import write_report
        from kinshap.results.text import assumption

        X, benign = load_breast_cancer(return_X_y=True, as_frame=True)
    run.note(_STORY)
    diagnosis = benign.map({0: "malignant", 1: "benign"}).rename("diagnosis")
    model, fit = fit_model(run, X, diagnosis, None, None, Computing())
    rows = X.iloc[sample_positions(len(X), _ROWS, seed=0)]
    with run.stage("Explaining (a first run also compiles the kernels)"):
        options: dict[str, Any] = {"output": "raw", "tolerance": _TOLERANCE, "progress": False}
        marginal = kinshap.explain(model, rows, X, dependence="marginal", **options)
        conditional = kinshap.explain(model, rows, X, dependence="copula", **options)
    with run.stage("Writing the report"):
        write_report(
            conditional.with_info(command=run.command, notes=run.notes),
            out,
            marginal=marginal,
            title="What makes a tumour look malignant",
        )
    before, after = marginal.importance(), conditional.importance()
    both = before.add_prefix("marginal_").join(after.add_prefix("conditional_"))
    shown = both.filter(like="importance").max(axis=1).nlargest(_LINES).index
    columns = [with_errors(side.loc[shown]) for side in (before, after)]
    findings = _findings(X, before["importance"], after["importance"])
    run.finish(
        {
            "fit": fit,
            "importance": both.reset_index().to_dict("records"),
            "findings": findings,
            "files": [str(out)],
        },
        "",
        _QUESTIONS,
        f"Mean |value| over {_ROWS} tumours, in {conditional.info['scale']}, ± the 95% error "
        "for tumours like these:",
        [("Feature", "Marginal", "Conditional"), *zip(shown, *columns, strict=True)],
        *assumption(conditional.info),
        *findings,
        "",
    )


def _findings(X: Any, marginal: Any, conditional: Any) -> list[str]:
    leaders = marginal.nlargest(3).index
    before, after = (side[leaders].sum() / side.sum() for side in (marginal, conditional))
    riser = (conditional - marginal).idxmax()
    ranks = [
        int(side.rank(ascending=False, method="min")[riser]) for side in (marginal, conditional)
    ]
    links = X[marginal.nlargest(_LINES).index.drop(riser, errors="ignore")].corrwith(X[riser])
    twin = links.abs().idxmax()
    return [
        f"The model's three favourite features get {before:.0%} of the credit under marginal "
        f"values, and {after:.0%} once dependence is respected.",
        f"{riser!r} gains most, from rank {ranks[0]} to {ranks[1]} of {len(marginal)}. Its "
        f"correlation with {twin!r}, which the model leans on, is {links[twin]:.2f}.",
    ]

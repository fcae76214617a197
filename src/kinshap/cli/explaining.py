"""From the rows of a command line to its outputs, in as many parts as that takes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from kinshap._runtime.workers import Workers
from kinshap.batch.folder import Folder, Manifest, check_free, work_folder
from kinshap.batch.parts import (
    Explain,
    Part,
    Tally,
    explain_here,
    resume,
    run_parts,
    usual_part_rows,
)
from kinshap.batch.saved import SavedExplanation
from kinshap.cli.case import Case
from kinshap.cli.options import Sources, Spreading
from kinshap.cli.paths import is_folder, kind_of
from kinshap.cli.reading.tables import Rows
from kinshap.cli.run import Run, check_extra
from kinshap.engine.reporting import warn_unconverged
from kinshap.explainer import Explainer
from kinshap.explanation import Explanation
from kinshap.io.atomic import drafts_of
from kinshap.results.text import counted
from kinshap.results.totals import Totals
from kinshap.version import __version__

_CHANGE_NO_VALUE = ("rows", "model", "background", "allow_pickle", "trust", "n_jobs", "progress")


def dask_client(address: str | None) -> AbstractContextManager[Any]:
    if address is None:
        return nullcontext()
    check_extra("--scheduler", "dask", "distributed")
    from kinshap.batch.cluster import connect

    return connect(address)


def describe_inputs(case: Case, sources: Sources) -> dict[str, dict[str, str]]:
    """The name and the SHA-256 of each input, which identify it without its folder."""
    rows, background = case.tables.rows, case.tables.background
    found = {"rows": (rows.path, rows.digest), "background": (background.path, background.digest)}
    if sources.model is not None and case.model_file is not None:
        found["model"] = sources.model, case.model_file.digest
    return {role: {"name": path.name, "sha256": digest} for role, (path, digest) in found.items()}


def fingerprint(inputs: Mapping[str, Any], *groups: Any, **more: Any) -> dict[str, Any]:
    """All that the saved values depend on. Files count by their content, and not their names."""
    options = {name: value for group in groups for name, value in asdict(group).items()} | more
    return {
        "the version of kinshap": __version__,
        **{f"the {role}": file["sha256"] for role, file in inputs.items()},
        **{
            f"--{name.replace('_', '-')}": value
            for name, value in options.items()
            if name not in _CHANGE_NO_VALUE
        },
    }


def _warn_unconverged(totals: Totals) -> None:
    """Once for the whole run. A biased method has no tolerance to reach."""
    count, info = totals.n_rows - totals.n_converged, totals.info
    if count and "tolerance" in info and not np.isnan(totals.errors.bias).any():
        warn_unconverged(count, totals.n_rows, info["max_evaluations"], info["tolerance"])


class Job:
    """Parts go to the folder that --out names, or to one beside a file until that is written.

    An earlier run in that folder is refused at once, unless it has the same fingerprint.
    """

    def __init__(
        self,
        run: Run,
        rows: Rows,
        out: Sequence[Path],
        fingerprint: dict[str, Any],
        spreading: Spreading,
        client: Any,
        progress: bool | None,
    ) -> None:
        self._run, self._rows, self._fingerprint = run, rows, fingerprint
        self._part_rows, self._progress, self._cluster = spreading.part_rows, progress, None
        if client is not None:
            from kinshap.batch.cluster import Cluster

            self._cluster = Cluster(client)
        self._is_named = any(map(is_folder, out))
        self._files = [path.expanduser().resolve() for path in out if not is_folder(path)]
        ranked = sorted(out, key=lambda path: (not is_folder(path), kind_of(path) != "parquet"))
        self._path = ranked[0].expanduser() if out else None
        if self._path is not None and self._is_named:
            check_free(self._path)
        elif self._path is not None:
            self._path = work_folder(self._path)
        self._earlier = self._path and Folder.begun(self._path)
        if self._earlier:
            self._earlier.check_same(self._fingerprint)

    @property
    def earlier_info(self) -> dict[str, Any]:
        """The `about` of the run that is resumed, if any."""
        return self._earlier.manifest.info if self._earlier else {}

    def choices(self, explainer: Any) -> dict[str, Any]:
        """How the dependence was chosen: by the run that is resumed, or else by this explainer."""
        return {
            key: record
            for key in ("selection", "members")
            if (record := self.earlier_info.get(key) or explainer.problem.info.get(key))
        }

    def explain(
        self,
        explain: Explain,
        about: Mapping[str, Any],
        write: Callable[[Explanation | SavedExplanation], None],
        n_outputs: int = 1,
    ) -> Totals:
        """Explain all rows, add `about` to their info, and have `write` make the other outputs.

        An `Explainer` knows its own `n_outputs`.
        """
        run, rows, cluster = self._run, self._rows, self._cluster
        # The list of notes is the run's own, so it gains the warnings that are still to come.
        about = {"command": run.command, "notes": run.notes, **about}
        size = self._part_rows or usual_part_rows(
            explain, len(rows), rows.n_columns * n_outputs, cluster.n_threads if cluster else 0
        )
        if len(rows) <= size and not (self._is_named or self._earlier or cluster):
            with self._bar(explain) as bar:
                whole = explain_here(explain, Part(0, 0, rows.whole()), bar.advance)
            _warn_unconverged(totals := Totals.of(whole))
            write(whole.with_info(**about))
            return totals.with_info(about)
        with ExitStack() as stack:
            folder, tally = None, Tally()
            if self._path is not None:
                manifest = Manifest(self._fingerprint, len(rows), size, about)
                folder = stack.enter_context(Folder.writing(self._path, manifest))
                self._remove_drafts()
                with run.stage("Checking the finished parts"):
                    tally, size = resume(explain, folder), folder.manifest.part_rows
                stack.callback(self._tell_what_is_kept, folder)
            resumed = tally.n_rows
            with self._bar(explain) as bar:
                totals = run_parts(
                    explain,
                    rows.frames(),
                    size,
                    tally=tally,
                    folder=folder,
                    cluster=cluster,
                    bar=bar,
                )
            _warn_unconverged(totals)
            if folder is not None:
                folder.update_info(**about)
                write(SavedExplanation(folder.path))
                if not self._is_named:
                    folder.remove()
        if resumed:
            run.note(f"An earlier run had finished {resumed:,} of the {counted(len(rows), 'row')}.")
        return totals.with_info(about)

    def _remove_drafts(self) -> None:
        """A run that was killed as it wrote a file left a hidden one of up to that size."""
        for path in self._files:
            for draft in path.parent.glob(drafts_of(path)):
                draft.unlink()

    def _bar(self, explain: Explain) -> Workers:
        advice = explain.planner.route.advice if isinstance(explain, Explainer) else None
        return Workers(rows=len(self._rows), progress=self._progress, advice=advice)

    def _tell_what_is_kept(self, folder: Folder) -> None:
        if count := len(folder.finished()):
            self._run.if_stopped = (
                f"{folder.path} keeps {count:,} of {counted(folder.manifest.n_parts, 'part')}, and "
                "the same command resumes from there."
            )

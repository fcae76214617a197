"""Whatever stops a run, no finished part is lost, and no two runs mix."""

import errno
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import kinshap
from kinshap.batch.folder import Folder
from kinshap.cli.loading.model_files import load_model
from kinshap.dependence import DEPENDENCES
from kinshap.io.atomic import atomic_write

CHECKED = list(range(8))
"""A resumed run explains these again, to see that it gets the same."""


def stop(cli, words):
    """Run until the model fails in the fourth part."""
    Path("trap").write_text("raise")
    result = cli(*words)
    assert result.exit_code == 2
    assert "the trap This was in the part that begins after 30 rows" in result.stderr.replace(
        ".", ""
    )
    assert "keeps 3 of 6 parts" in result.stderr
    Path("calls").write_text("")


def contents(folder="out"):
    return {path.name: path.read_bytes() for path in Path(folder).glob("part-*")}


def test_a_killed_command_resumes_where_it_stopped(cli, book):
    Path("trap").write_text("kill")
    words = book.marginal(out="out.parquet")
    killed = subprocess.run([sys.executable, "-m", "kinshap", *words], capture_output=True)
    assert killed.returncode == -9, killed.stderr
    done = len(contents("out.parquet.parts"))
    assert done in (2, 3)
    with pytest.raises(ValueError, match=rf"lacks {6 - done} of 6 parts \({done} to 5\).*explain"):
        kinshap.load("out.parquet")
    book.explained()
    summary = cli.json(*words)
    assert book.explained() == CHECKED + list(range(10 * done, 60))
    assert summary["rows"] == 60
    importance = book.check("out.parquet").importance()["importance"].to_dict()
    assert {e["feature"]: e["importance"] for e in summary["importance"]} == pytest.approx(
        importance
    )
    assert not Path("out.parquet.parts").exists()


def test_a_resumed_run_keeps_its_warnings_and_clears_only_its_own_leftovers(cli, book):
    words = book.marginal("--out", "out.csv", out="out.parquet")
    kinshap.explain(book.model, book.rows[:2], dependence="marginal").save("out.parquet")
    os.utime("out.parquet", (0, 0))
    Path("odd").write_text("15")
    stop(cli, words)
    with pytest.warns(UserWarning, match="older than the unfinished run"):
        assert len(kinshap.load("out.parquet")) == 2
    assert os.name == "nt" or not Path("out.parquet.parts").stat().st_mode & 0o077
    for name in ("out.csv", "other.csv", "out.parquet.parts/part-0000003.parquet"):
        with atomic_write(name) as file:
            draft = Path(file.name)
        draft.touch()
        Path(name).unlink()
        if name == "other.csv":
            kept = {draft.name, ".mine.part", "notes.txt"}
    Path("out.parquet.parts/.mine.part").touch()
    Path("out.parquet.parts/notes.txt").touch()
    assert "Row 15 is odd." in cli.json(*words)["warnings"]
    assert "Row 15 is odd." in book.check("out.parquet").info["notes"]
    assert {path.name for path in (*Path().glob(".*"), *Path().glob("*.parts/*"))} == kept


@pytest.mark.parametrize("mine", ["out.csv.parts", "out.csv.parts/part-0000000.parquet"])
def test_the_users_own_parts_stay_and_stop_only_a_run_that_needs_the_name(cli, book, mine):
    Path(mine).parent.mkdir(exist_ok=True)
    Path(mine).write_text("mine")
    assert "would go to out.csv.parts" in cli(*book.marginal(out="out.csv")).stderr
    cli.json(*book.marginal("--sample", 5, out="out.csv"))
    assert Path(mine).read_text() == "mine"


def test_a_model_that_is_replaced_after_loading_is_another_model(cli, book, monkeypatch):
    def and_replace(*arguments):
        model = load_model(*arguments)
        Path("model.pkl").write_bytes(Path("model.pkl").read_bytes().replace(b"tanh", b"sinh"))
        return model

    monkeypatch.setattr("kinshap.cli.case.load_model", and_replace)
    stop(cli, book.marginal())
    assert "differs in the model" in cli.error(*book.marginal())


def test_a_full_disk_loses_no_part(cli, book, monkeypatch):
    def fsync(descriptor):
        if len(contents()) == 2:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        result = cli(*book.marginal())
    assert result.exit_code == 2
    assert "part-0000002.parquet: No space left on device. out keeps 2 of 6" in result.stderr
    assert not list(Path("out").glob(".*.part"))
    before = contents()
    cli.json(*book.marginal())
    assert before.items() <= contents().items()
    book.check()


@pytest.mark.parametrize("damage", ["cut", "page", "empty"])
def test_a_corrupt_input_file_is_named_and_costs_no_part(cli, book, damage):
    Path("book").mkdir()
    for k in (0, 20, 40):
        book.rows[k : k + 20].to_parquet(f"book/{k}.parquet", write_page_checksum=True)
    words, file = book.marginal(rows="book"), Path("book/40.parquet")
    stop(cli, words)
    before, good = contents(), file.read_bytes()
    flipped = good[:60] + bytes([good[60] ^ 1]) + good[61:]
    file.write_bytes({"cut": good[:-20], "page": flipped, "empty": b""}[damage])
    assert "book/40.parquet" in cli.error(*words)
    assert contents() == before
    file.write_bytes(good)
    cli.json(*words)
    assert book.explained() == CHECKED + list(range(30, 60))
    book.check()


def test_an_input_that_changes_during_the_run_stops_it(cli, book, small_blocks, monkeypatch):
    def and_rewrite(*arguments):
        (-book.rows).to_parquet("rows.parquet")
        return resume(*arguments)

    resume = kinshap.batch.parts.resume
    monkeypatch.setattr("kinshap.cli.explaining.resume", and_rewrite)
    assert "rows.parquet changed while" in cli(*book.marginal()).stderr
    assert not Path("out").exists()


def test_every_change_is_refused_and_named(cli, book):
    stop(cli, book.marginal())
    before = contents()
    for flags in (["--seed", 1], ["--tolerance", 0.1], ["--group", "g=a,b"], ["--missing", "9"]):
        assert f"differs in {flags[0]}." in cli.error(*book.marginal(*flags))
    assert "differs in --dependence." in cli.error(*book.words())
    for name, what, change in [
        ("rows.parquet", "the rows", book.rows[::-1].to_parquet()),
        ("background.parquet", "the background", book.background[1:].to_parquet()),
        ("model.pkl", "the model", Path("model.pkl").read_bytes().replace(b"tanh", b"sinh")),
    ]:
        good = Path(name).read_bytes()
        Path(name).write_bytes(change)
        assert f"differs in {what}." in cli.error(*book.marginal())
        Path(name).write_bytes(good)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("kinshap.cli.explaining.__version__", "99")
        assert "differs in the version" in cli.error(*book.marginal())
    assert contents() == before
    # Neither a file's name nor the sharing of the work changes a value.
    Path("rows.parquet").rename("moved.parquet")
    cli.json(*book.marginal("--n-jobs", 1, "--part-rows", 7, rows="moved.parquet"))
    book.check()
    assert "differs in --seed." in cli.error(*book.marginal("--seed", 1, rows="moved.parquet"))


def test_two_commands_at_once_do_not_share_a_folder(cli, book):
    stop(cli, book.marginal())
    with Folder.writing(Path("out"), Folder.open(Path("out")).manifest):
        assert "Another kinshap command is writing" in cli.error(*book.marginal())
    assert len(contents()) == 3


def test_a_resumed_run_keeps_the_choice_of_dependence(cli, book, monkeypatch):
    words = book.words("--tolerance", 0.1)
    stop(cli, words)
    with monkeypatch.context() as patch:
        patch.setattr("kinshap.engine.selection.choice._Selection", None)
        cli.json(*words)
    info = book.check(dependence="auto", tolerance=0.1).info
    assert info["selection"]["choice"] == info["dependence"]


def test_a_fit_that_comes_out_otherwise_is_refused(cli, book, monkeypatch):
    words = book.words("--dependence", "gaussian", "--tolerance", 0.1)
    stop(cli, words)
    monkeypatch.setitem(DEPENDENCES, "gaussian", DEPENDENCES["copula"])
    assert "can't be resumed here" in cli.error(*words)


def test_damaged_and_foreign_parts_are_refused_by_load_and_made_anew(cli, book):
    cli.json(*book.marginal())
    cli.json(*book.marginal("--seed", 1, out="other"))
    second = Path("out/part-0000001.parquet")
    for data, message in [
        (second.read_bytes()[:-30], "not a whole kinshap file"),
        (Path("other/part-0000001.parquet").read_bytes(), "another run"),
        (Path("out/part-0000002.parquet").read_bytes(), "renamed"),
    ]:
        second.write_bytes(data)
        with pytest.raises(ValueError, match=f"part-0000001.*{message}"):
            kinshap.load("out")
        book.explained()
        cli.json(*book.marginal())
        assert book.explained() == CHECKED + list(range(10, 20))
        book.check()


def test_a_folder_of_this_release_opens_and_a_newer_one_is_refused(tmp_path):
    shutil.copytree(Path(__file__).with_name("folder_v1"), folder := tmp_path / "saved")
    found = kinshap.load(folder)
    assert found.index.tolist() == ["A", "B", "C"]
    assert found.values.round(9).tolist() == [[-2, 0], [0, -3], [2, 3]]
    manifest = json.loads((folder / "_kinshap.json").read_text())
    (folder / "_kinshap.json").write_text(json.dumps(manifest | {"format_version": 3}))
    with pytest.raises(ValueError, match="newer kinshap"):
        kinshap.load(folder)
    with pytest.raises(ValueError, match="not a saved explanation"):
        kinshap.load(tmp_path)

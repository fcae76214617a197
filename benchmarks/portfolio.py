"""A whole portfolio: the command's memory and time, two workers beside one, and a projection.

    python benchmarks/portfolio.py [memory] [workers] [--rows 1000000 10000000] [--sampled 8192]

`memory` runs exact tree values in a fresh process for each size. The peak is that process's, and
the seconds include its start-up. `workers` runs conditional values at the default tolerance on
one-thread workers of a local cluster, warm, from the command's files to its folder. The scratch
files take about 4 GB at ten million rows.
"""

import argparse
import math
import shutil
import subprocess
import sys
import time
from contextlib import chdir
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import typer
from command import make_case, run_quietly
from distributed import Client, LocalCluster
from measuring import print_header, print_row, timed

import kinshap
from kinshap.batch.parts import usual_part_rows
from kinshap.cli import app

FILES = ["--background", "background.parquet", "--model", "model.json"]
EXACT = ["--dependence", "marginal", "--output", "raw"]
WRITTEN_ROWS = 500_000
QUICK_PARTS, IDLE_SECONDS = 200, 3
PROJECTED_ROWS, PROJECTED_CORES = 100_000_000, 1000
# A process's own peak: getrusage would count the parent's too.
MEASURED = """
import atexit, re, runpy
peak = lambda: re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
atexit.register(lambda: print(peak()))
runpy.run_module("kinshap")
"""


def write_rows(path, n_rows, like):
    """Rows from the background's distribution, written without holding them all."""
    rng = np.random.default_rng(1)
    schema = pa.schema([(name, pa.float64()) for name in like])
    kind = pyarrow.csv.CSVWriter if path.endswith("csv") else pq.ParquetWriter
    with kind(path, schema) as writer:
        for start in range(0, n_rows, WRITTEN_ROWS):
            noise = rng.normal(size=(like.shape[1], min(WRITTEN_ROWS, n_rows - start)))
            writer.write_table(pa.table(list((noise + noise[0]).round(5)), schema=schema))


def in_fresh_process(*words):
    """Seconds, and the peak in MB."""
    command = [sys.executable, "-c", MEASURED, *words]
    done, seconds = timed(partial(subprocess.run, command, check=True, stdout=subprocess.PIPE))
    return seconds, int(done.stdout.split()[-1]) / 1000


def memory(model, background, sizes):
    print_header("Rows", "From", "To", "Seconds", "Seconds a million rows", "Peak MB")
    # The first run compiles the kernels.
    for size in (50_000, 100):
        write_rows("few.parquet", size, background)
        start_up = in_fresh_process("explain", "few.parquet", *FILES, *EXACT)[0]
    cases = [(size, "rows.parquet", "out") for size in sizes]
    cases += [(sizes[0], "rows.parquet", "out.parquet"), (sizes[0], "rows.csv", "out")]
    results = []
    for size, rows, out in cases:
        shutil.rmtree("out", ignore_errors=True)
        write_rows(rows, size, background)
        seconds, peak = in_fresh_process("explain", rows, *FILES, *EXACT, "--out", out)
        results.append((pace := (seconds - start_up) / size * 1e6, peak))
        kinds = [Path(name).suffix[1:] or "folder" for name in (rows, out)]
        print_row(f"{size:,}", *kinds, f"{seconds:.1f}", f"{pace:.2f}", f"{peak:.0f}")
        saved = kinshap.scan(out)
        some = saved.take(np.linspace(0, size - 1, 200).astype(int))
        truth = kinshap.explain(model, some.data, background, dependence="marginal", output="raw")
        assert len(saved) == size and np.array_equal(some.values, truth.values)
    seconds, peak = in_fresh_process("report", "out")
    print_row(f"{sizes[0]:,}", "folder", "report", f"{seconds:.1f}", "", f"{peak:.0f}")
    pace, peak = np.divide(results[len(sizes) - 1], results[0])
    print(
        f"\nFrom {sizes[0]:,} to {sizes[-1]:,} rows, the peak is {peak:.2f}× (target 1.2, and "
        f"under 1,000 MB), and the time a row {pace:.2f}×, after a start-up of {start_up:.1f} s."
    )


def on_cluster(cluster, rows, *more):
    """Wall seconds, and the CPU seconds of this process, which is the client and the scheduler."""
    shutil.rmtree("out", ignore_errors=True)
    words = ["explain", rows, *FILES, "--dependence", "copula", "--out", "out", *more]
    words += ["--scheduler", cluster.scheduler_address, "--no-progress"]
    before = time.process_time()
    seconds = timed(partial(run_quietly, typer.main.get_command(app), words))[1]
    return seconds, time.process_time() - before


def workers(model, background, n_rows):
    explainer = kinshap.Explainer(model, background, dependence="copula")
    part_rows = usual_part_rows(explainer, PROJECTED_ROWS, background.shape[1], PROJECTED_CORES)
    for name, size in (("few", 128), ("rows", n_rows), ("many", QUICK_PARTS * part_rows)):
        write_rows(f"{name}.parquet", size, background)
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    seconds, values = {}, {}
    with LocalCluster(n_workers=1, **options) as cluster, Client(cluster) as client:
        for count in (1, 2):
            cluster.scale(count)
            client.wait_for_workers(count)
            # The first run loads the kernels on each worker.
            on_cluster(cluster, "few.parquet", "--part-rows", "32")
            fixed = on_cluster(cluster, "few.parquet", "--sample", "1")
            seconds[count] = on_cluster(cluster, "rows.parquet")[0]
            values[count] = kinshap.load("out").values
        # Parts of the same size and shape, but quick ones, show what the client spends on each.
        quick = ["--max-evaluations", "300", "--tolerance", "10", "--part-rows", str(part_rows)]
        wall, cpu = np.subtract(on_cluster(cluster, "many.parquet", *quick), fixed)
        # Heartbeats go by the clock, and not by the parts.
        before = time.process_time()
        time.sleep(IDLE_SECONDS)
        client_seconds = cpu - wall * (time.process_time() - before) / IDLE_SECONDS
    assert np.array_equal(values[1], values[2])
    print_header("Workers", "Rows", "Seconds", "Rows a second")
    for count, took in seconds.items():
        print_row(count, f"{n_rows:,}", f"{took:.1f}", f"{n_rows / took:,.0f}")
    print(f"\nTwo workers are {seconds[1] / seconds[2]:.2f}× as fast as one (target 1.7).")

    on_worker = (2 * seconds[2] - 2 * fixed[0]) * part_rows / n_rows
    on_client = client_seconds / QUICK_PARTS
    n_parts = math.ceil(PROJECTED_ROWS / part_rows)
    computing, serial = math.ceil(n_parts / PROJECTED_CORES) * on_worker, n_parts * on_client
    print(
        f"A part of {part_rows:,} rows takes {on_worker:.2f} s on a worker, and {on_client:.4f} s "
        f"of CPU on the client and the scheduler together. A run starts in {fixed[0]:.1f} s.\n"
        f"PROJECTION, not measured: {PROJECTED_ROWS:,} rows on {PROJECTED_CORES:,} cores are "
        f"{n_parts:,} parts: {computing / 60:.1f} minutes on the workers and {serial / 60:.1f} on "
        f"the client. That is {(fixed[0] + max(computing, serial)) / 60:.0f} minutes if they "
        f"overlap fully, and {(fixed[0] + computing + serial) / 60:.0f} if not at all. It leaves "
        "out the network, and a scheduler that slows with its workers."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("what", nargs="*", help="memory, workers or both")
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--sampled", type=int, default=8_192, help="the rows for the workers")
    arguments = parser.parse_args()
    model, _, background = make_case(10_000)
    with TemporaryDirectory() as folder, chdir(folder):
        model.save_model("model.json")
        background.to_parquet("background.parquet", index=False)
        if arguments.what != ["workers"]:
            memory(model, background, arguments.rows)
        if arguments.what != ["memory"]:
            workers(model, background, arguments.sampled)


if __name__ == "__main__":
    main()

"""What the training studies share: their options, and results that are kept, so that a rerun goes on."""

import argparse
import json
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from fastregion.atomic import atomic
from fastregion.jobs.reading import Reading
from fastregion.jobs.running import Runner, choose_device
from fastregion.jobs.train import unpack
from fastregion.training.run import Run
from fastregion.training.stages import train_first_stage


def make_parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--steps", type=int, help="of each run")
    parser.add_argument("--device")
    parser.add_argument("--precision")
    parser.add_argument("--results", type=Path, default=Path("build/studies"), help="finished runs are not repeated")
    return parser


@contextmanager
def scratch(arguments):
    arguments.results.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=arguments.results) as folder:
        yield Path(folder)


def read_folders(places, folder, void=None):
    runner = Runner()
    data = unpack(places, Reading(void=void), folder, runner)
    runner.finish()
    return data


def kept_result(arguments, name, plan, training, validation, score):
    """Train a CNN, and give what `score` makes of it."""
    path = arguments.results / f"{name}-{plan.steps}.json"
    if not path.exists():
        run = Run(path.with_suffix(".training"), choose_device(arguments.device), arguments.precision)
        start = time.perf_counter()
        model = train_first_stage(run, plan, training, validation)
        result = {"steps": plan.steps, "minutes": (time.perf_counter() - start) / 60} | score(model)
        with atomic(path) as draft:
            draft.write_text(json.dumps(result))
        print(name, result, flush=True)
        run.close(is_done=True)
    return json.loads(path.read_text())


def print_table(rows):
    print("", f"| {' | '.join(rows[0])} |", f"|{' --- |' * len(rows[0])}", sep="\n")
    for row in rows:
        print(f"| {' | '.join(map(str, row.values()))} |")

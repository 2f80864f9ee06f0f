"""Time the grid, print its table and draw its chart: python -m bench.grid [pytest's options, such as -k evaluate]"""

import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from bench.grid.cells import CELLS
from bench.grid.ways import BARE, OURS, PEER
from bench.studies import print_table

RESULTS, CHART = Path("build/grid.json"), Path("docs/speed.svg")


def read_times():
    times = defaultdict(dict)
    for result in json.loads(RESULTS.read_bytes())["benchmarks"]:
        times[result["params"]["name"]][result["params"]["way"]] = 1000 * result["stats"]["median"]
    return times


def row_of(name, times):
    gain, target = times.get(PEER, times[BARE]) / times[OURS], CELLS[name].target
    ratio = f"{gain:.1f}" if PEER in times else f"{gain:.2f}"
    return {
        "work": name,
        "fastregion": f"{times[OURS]:.2f}",
        "peer": f"{times[PEER]:.2f}" if PEER in times else "",
        "bare": f"{times[BARE]:.2f}",
        "times faster": ratio if gain >= target else f"**{ratio}**",
        "goal": target,
    }


def draw(times):
    """One dot for each cell that has a peer, so that the slow ones show too."""
    gains = defaultdict(list)
    for name, own in times.items():
        if PEER in own:
            gains[name.split(":")[0]].append(own[PEER] / own[OURS])
    figure = Figure((7.5, 4.2), layout="constrained")
    axes = figure.subplots()
    for row, values in enumerate(gains.values()):
        axes.plot(values, [row] * len(values), "o", color="#1f6fb2", alpha=0.6)
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xscale="log", xlabel="times faster than the fastest peer, on one CPU core; a dot for each input")
    axes.set_xticks(ticks := [0.5, 1, 2, 5, 10, 25, 50, 100, 250], map(str, ticks))
    axes.set_yticks(range(len(gains)), list(gains), family="monospace")
    axes.set_ylim(len(gains) - 0.5, -0.5)
    axes.grid(axis="x", color="#dddddd")
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "fastregion"}):
        figure.savefig(CHART, metadata={"Date": None, "Creator": None})


def main():
    RESULTS.parent.mkdir(exist_ok=True)
    options = "-q", f"--benchmark-json={RESULTS}", "--benchmark-quiet", *sys.argv[1:]
    if status := subprocess.call([sys.executable, "-m", "pytest", Path(__file__).parent, *options]):
        raise SystemExit(status)
    times = read_times()
    print_table([row_of(name, own) for name, own in times.items()])
    if len(times) == len(CELLS):
        draw(times)


if __name__ == "__main__":
    main()

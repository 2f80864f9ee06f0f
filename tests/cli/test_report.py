"""The HTML page, in a real browser."""

import html
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

import fastregion as fr

HOSTILE_CASE, HOSTILE_CLASS = "<img src=x onerror=alert(1)>", "</td><script>alert('é')</script>"
BROWSER = shutil.which("chromium") or shutil.which("google-chrome")
# The page allows no script, so a frame around it takes the measurements.
PROBE = """<iframe src="report.html" width="1200" onload="
const page = this.contentDocument;
document.querySelector('pre').textContent = JSON.stringify({
  text: page.body.textContent, scripts: page.scripts.length, widths: [...page.images].map(image => image.naturalWidth),
  fetched: this.contentWindow.performance.getEntriesByType('resource').length,
  overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth})"></iframe><pre></pre>"""


def in_browser():
    Path("probe.html").write_text(PROBE)
    quiet = "--disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync"
    flags = ["--headless", "--disable-gpu", *quiet.split(), "--allow-file-access-from-files", "--user-data-dir=profile"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [BROWSER, *flags, "--dump-dom", Path("probe.html").absolute().as_uri()]
    page = subprocess.run(command, check=True, capture_output=True, timeout=90).stdout.decode()
    return json.loads(html.unescape(page.rsplit("<pre>", 1)[1].split("</pre>")[0]))


@pytest.mark.skipif(not BROWSER, reason="Chromium is not on PATH")
@pytest.mark.parametrize("has_truth", [False, True])
def test_the_report_shows_every_change_and_names_stay_text(run, cases, model, has_truth):
    for folder in "probs", "labels":
        Path(folder, "case0.npy").rename(Path(folder, f"{HOSTILE_CASE}.npy"))
    Path("probs/dataset.json").write_text(json.dumps({"labels": {"background": 0, HOSTILE_CLASS: 2}}))
    run("refine", model, "probs", "-o", "out", "--report", "report.html", *["--truth", "labels"] * has_truth)
    page, changes = in_browser(), fr.Refiner.load(model).explain(cases.probs)
    assert (page["scripts"], page["fetched"], page["overflow"]) == (0, 0, 0)
    assert len(page["widths"]) == 4 * (3 + has_truth) + len(changes) * (2 + has_truth)
    assert all(page["widths"])
    assert all(text in page["text"] for text in (HOSTILE_CASE, HOSTILE_CLASS, f"{changes[0].area} pixels at"))
    assert ("→ 1.000" in page["text"]) == has_truth
    assert page["text"].split("from the most changed")[1].split()[0] == "<img"

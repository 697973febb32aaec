"""Draws the docs' pictures from measurements.

charts.py speed OUT.png RESULTS.json...   from `run.py --json`
charts.py trace OUT.png TRACE.json        from `timeline-stream --trace`
"""

import json
import statistics
import sys
from pathlib import Path

from matplotlib.figure import Figure

IDIOMS = [("plain_ratio", "plain idiom", "#16406f"), ("ratio", "quickest idiom", "#7fb2ee")]
COLOURS = {"upload": "#2a78d6", "compute": "#e08a1e", "download": "#2e9e6b", "wait": "#d5d5d5"}


def speed(runs):
    """A row for each job and a column for each run. Shorter bars are better."""
    titles = {name: label(job) for name, job in runs[0]["jobs"].items()}
    figures = [[judged(run["jobs"][name]) for name in titles] for run in runs]
    if not all("peer" in job for column in figures for job in column):
        sys.exit("error: the chart needs runs with a peer")
    longest = max(1, *(job[key] for column in figures for job in column for key, _, _ in IDIOMS))
    figure = Figure((11, 1.8 + 0.46 * len(titles)), layout="constrained")
    columns = figure.subplots(1, len(runs), sharey=True, squeeze=False)[0]
    for axes, run, column in zip(columns, runs, figures, strict=True):
        draw_ratios(axes, column)
        axes.set_xlim(0, longest * 1.25)
        axes.set_title("lavapipe" if "llvmpipe" in run["gpu"] else run["gpu"], fontweight="bold")
    columns[0].set_yticks(range(len(titles) + 1), [*titles.values(), "geometric mean"])
    columns[0].get_yticklabels()[-1].set_fontweight("bold")
    columns[0].invert_yaxis()
    figure.legend(handles=columns[0].containers, loc="outside upper right", ncols=2, frameon=False)
    figure.supxlabel(
        "Our time over that of the fastest of slangpy, wgpu-py and bazalt", fontsize=11
    )
    return figure


def label(job):
    return f"{job['title']} ({job['clock'].replace('cpu', 'CPU')})"


def judged(job):
    return job[job["clock"]]


def draw_ratios(axes, jobs):
    for shift, (key, name, colour) in zip((-0.2, 0.2), IDIOMS, strict=True):
        ratios = [job[key] for job in jobs]
        values = [*ratios, statistics.geometric_mean(ratios)]
        rows = [row + shift for row in range(len(values))]
        bars = axes.barh(rows, values, 0.4, color=colour, label=name)
        axes.bar_label(bars, fmt="%.2f", padding=4, fontsize=9, bbox={"color": "white", "pad": 0})
    axes.axvline(1, color="#555555", linestyle="--", linewidth=1, zorder=0)
    axes.set_xticks([1], ["1: as fast"])
    axes.tick_params("y", length=0)
    axes.spines[["top", "right"]].set_visible(False)


def trace(files):
    """Six batches from the middle of the run, with the arrows between queues."""
    events = files[0]["traceEvents"]
    names = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    rows = {tid: row for row, tid in enumerate(names)}
    uploads = [e["ts"] for e in events if e.get("cat") == "gpu" and e["name"] == "upload"]
    start, end = uploads[len(uploads) // 2], uploads[len(uploads) // 2 + 6]
    figure = Figure((12, 3.2), layout="constrained")
    axes, tails = figure.subplots(), {}
    for event in events:
        if "ts" not in event or event["cat"] in ("dispatch", "pass"):
            continue
        at = ((event["ts"] - start) / 1000, rows[event["tid"]])
        if event["ph"] == "X":
            colour = COLOURS.get(event["name"].split()[0], "black")
            edge = "white" if event["cat"] == "gpu" else colour
            axes.barh(at[1], event["dur"] / 1000, 0.6, at[0], color=colour, edgecolor=edge)
        elif event["ph"] == "s":
            tails[event["id"]] = at
        elif (
            event["cat"] == "dependency" and start < event["ts"] < end and tails[event["id"]][0] > 0
        ):
            axes.annotate("", at, tails[event["id"]], arrowprops={"arrowstyle": "->", "lw": 0.8})
    for name, colour in {**COLOURS, "submit": "black"}.items():
        axes.barh(0, 0, color=colour, label=name)
    axes.set(xlim=(0, (end - start) / 1000), xlabel="ms", title=files[0]["otherData"]["gpu"])
    axes.set_yticks(range(len(rows)), list(names.values()))
    axes.invert_yaxis()
    figure.legend(loc="outside right center", frameon=False)
    return figure


if __name__ == "__main__":
    kind, picture, *sources = sys.argv[1:]
    documents = [json.loads(Path(source).read_text()) for source in sources]
    {"speed": speed, "trace": trace}[kind](documents).savefig(picture, dpi=90)

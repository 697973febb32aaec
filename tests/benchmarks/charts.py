"""Draws the docs' pictures from measurements.

charts.py speed OUT.png RESULTS.json...   from `run.py --json`
charts.py trace OUT.png TRACE.json        from `timeline-stream --trace`
"""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure

SHOWN = ["begin, end and submit", "submit a recorded buffer", "submit with two waits and a signal"]
COLOURS = {"upload": "#2a78d6", "compute": "#e08a1e", "download": "#2e9e6b", "wait": "#d5d5d5"}


def speed(runs):
    figure = Figure((12, 2.5 * len(runs)), layout="constrained")
    for row, run in zip(figure.subfigures(len(runs), squeeze=False).flat, runs, strict=True):
        row.suptitle(run["gpu"], fontweight="bold")
        for axes, title in zip(row.subplots(1, len(SHOWN)), SHOWN, strict=True):
            rows = sorted(run["results"][title].items(), key=lambda item: -item[1]["us"])
            colours = ["#2a78d6" if name == "timeline" else "#b5b5b5" for name, _ in rows]
            bars = axes.barh([name for name, _ in rows], [r["us"] for _, r in rows], color=colours)
            axes.bar_label(bars, fmt="%.1f", padding=3)
            axes.set_title(f"{title} (µs)", fontsize=9, loc="right")
            axes.margins(x=0.15)
            axes.spines[["top", "right"]].set_visible(False)
    return figure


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
        if "ts" not in event:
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

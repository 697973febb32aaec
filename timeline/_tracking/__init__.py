"""Which barriers and waits the uses of buffers and images need. Nothing here calls the driver.

Two uses of a resource conflict unless both only read and the layout stays. Inside one command
buffer the order of the uses is known while it is recorded. Between command buffers the order is
known only at the submit. So tracking has two halves.

While a command buffer is recorded, its `Tracker` keeps a `Summary` of each resource. The summary
holds the *first use*, which nothing in the command buffer orders after earlier work, and the *last
use*: the last write, and the reads since. A new use that conflicts with the last use gets a
barrier at once. The first use gets no barrier, since nobody knows yet what will come before it.

At the submit, the `Planner` compares each first use with the resource's `History`, which says what
each queue last did with the resource. The outcome is a `Plan`: the other queues' submits to wait
for, the barrier to put in front of each command buffer, the new resources to fill with zeros, and
the history that each resource will have afterwards. No history changes until the driver has taken
the submit and the plan is committed. So a submit that is refused has changed nothing.

Most resources of a frame are used as they were in the frame before. `repeats.py` says how those are
kept out of the plan. Raw calls are not seen at all. The rules for them are in `raw_tracker.py` and
`raw_work.py`, and only raw calls, declarations and device addresses lead to those rules.
"""

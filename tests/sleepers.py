"""Tells a test that a thread is waiting inside the library, which no pause of the test's can.

Every blocking wait sleeps in slices. Between two slices it hears Ctrl-C and looks for a deadlock.
Counting those turns for each thread shows who waits, however slow the machine is.
"""

from collections import Counter
from queue import SimpleQueue
from threading import current_thread

from helpers import eventually, in_thread

from timeline._sync import blocking


class Sleepers:
    def __init__(self, monkeypatch):
        self.turns = Counter()  # by thread
        self._threads = {}  # by the future that `start` gave
        between_slices = blocking.stop_if_cancelled

        def count():
            self.turns[current_thread()] += 1
            between_slices()

        monkeypatch.setattr(blocking, "stop_if_cancelled", count)

    def start(self, *waits):
        """Call each on a thread of its own, and return their futures once all are waiting."""
        futures, started = [], SimpleQueue()
        for wait in waits:
            futures.append(in_thread(lambda wait=wait: started.put(current_thread()) or wait()))
            self._threads[futures[-1]] = started.get()
        self.let_wake(futures)
        assert not any(future.done() for future in futures), f"not all of them wait: {futures}"
        return futures

    def let_wake(self, futures):
        """Return once each of these from `start` has ended, or has woken and chosen to wait on."""
        woken = {future: self.has_slept(self._threads[future]) for future in futures}
        eventually(lambda: all(future.done() or woken[future]() for future in futures))

    def has_slept(self, thread=None):
        """A condition: since now, the thread has found no deadlock and slept a whole slice."""
        thread = thread or current_thread()
        enough = self.turns[thread] + 2
        return lambda: self.turns[thread] >= enough

    def once_waiting(self, function, *arguments):
        """Call the function on another thread, once this thread waits. Returns its future."""
        waiting = self.has_slept()
        return in_thread(lambda: eventually(waiting) or function(*arguments))

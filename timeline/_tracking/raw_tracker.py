"""The tracker of a command buffer that has raw calls, declarations, or passes of the program's own.

A raw call may use any raw resource, and may begin a pass in which no barrier is allowed. The rules
here are crude on purpose, since one more barrier does little harm.

- A full barrier stands between a seen command and a raw call, in either order, and before each pass
  that a method begins. So a bind inside such a pass needs no barrier of its own.
- A declaration records just the barrier that the summary calls for, since it is the only thing that
  orders raw calls among themselves.
- Declarations and binds *stand*: a later raw call or draw may make those uses again. So if a
  resource with standing uses has been written, the next raw call *reopens* its summary.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from .._basics.errors import UsageError
from .access import Access
from .repeats import Table
from .shader_uses import ENDED_BY_PASS, ShaderUses
from .summary import HELD_SUMMARY, reopened
from .tracked import ResourceUse, Tracked
from .tracker import Tracker
from .use import ANY, COMPUTE_WRITE, GRAPHICS_SHADERS, WRITES, name_of

SUSPENDING, RESUMING = 2, 4  # VK_RENDERING_*_BIT
_SHADER_WRITE = COMPUTE_WRITE | ANY


class RawTracker(Tracker):
    def __init__(self, plain: Tracker) -> None:
        """It takes over from `plain`."""
        super().__init__(plain.barrier)
        self.summaries, self.tables = plain.summaries, plain.tables
        self.may_lack_barrier = plain.may_lack_barrier
        self.escaped = False  # whether the program has the bare handle, for raw calls at any time
        self.graphics: ShaderUses | None = None  # what `commands.bind` has given the next draws
        self._may_be_in_pass = False
        self.suspended = False  # whether the last pass that a method began is to be resumed
        self.resumes = False  # whether a method has continued a pass of an earlier command buffer
        self._continues = False  # whether that pass has yet to end
        # What has come since the last full barrier.
        self._seen = any(each is not HELD_SUMMARY for each in self.summaries.values())
        self._raw = self._raw_dispatch = False
        self._standing: dict[Tracked, int] = {}
        self._to_reopen: set[Tracked] = set()
        self._announced: set[Tracked] = set()  # declared or bound as written, since a raw call
        self._written_by_pass: set[Tracked] = set()
        self._declared = 0  # all the declared uses
        self._rebind = False  # whether a draw has to look at `graphics` again

    def _order_all(self) -> None:
        self.barrier(ANY, ANY, ())
        self._seen = self._raw = self._raw_dispatch = self.suspended = False

    # Seen commands

    def perform(self, uses: Iterable[ResourceUse], tables: Iterable[Table] = ()) -> None:
        if self._raw:
            self._order_all()
        super().perform(uses := list(uses), tables)
        self._to_reopen.update([use[0] for use in uses if use[0] in self._standing])
        self._seen = self._rebind = True
        self._may_be_in_pass = self.escaped

    def perform_partly_seen(self, uses: Iterable[ResourceUse], tables: Iterable[Table]) -> None:
        """For a command that also uses a raw handle or an address."""
        self._raw |= self._seen
        self.perform(uses, tables)
        self._note_raw_call()
        self._may_be_in_pass = self.escaped

    # Declarations and binds

    def declare(self, uses: Sequence[ResourceUse], in_pass: bool) -> None:
        """Record the barrier now. Each resource must be among the uses only once."""
        if in_pass:
            for resource, access, part in self._with_tables(uses, ()):
                _, source, transitions = resource.step(self.summaries.get(resource), access, part)
                if source or transitions:
                    raise _needs_a_barrier(resource, access)
        super().perform(uses)
        for resource, access, _ in uses:
            self._stand(resource, access.use)
            self._declared |= access.use
            (self._announced.add if access.use & WRITES else self._announced.discard)(resource)
        self._rebind = True

    def _stand(self, resource: Tracked, use: int) -> None:
        standing = self._standing[resource] = self._standing.get(resource, 0) | use
        if (standing if self.escaped else use) & WRITES:
            self._to_reopen.add(resource)

    def add_draw_uses(self, uses: Iterable[ResourceUse], tables: Iterable[Table] = ()) -> None:
        """For the draws that follow. Only a change of layout records a barrier."""
        if not (tables or self.tables):
            return self._add_draw_uses(uses)
        before = self.tables.copy()
        try:
            self._add_draw_uses(self._with_tables(uses, tables))
        except UsageError:  # the tables' next use has to look at their changed members again
            self.tables = before
            raise

    def _add_draw_uses(self, uses: Iterable[ResourceUse]) -> None:
        for use in uses:
            resource, access, part = use
            summary, source, transitions = resource.step(self.summaries.get(resource), access, part)
            if source and resource in self._written_by_pass and not access.use & GRAPHICS_SHADERS:
                raise _needs_a_barrier(resource, access)
            if not transitions:
                self.summaries[resource] = reopened(summary, source) if source else summary
            elif self._may_be_in_pass:
                raise _needs_a_barrier(resource, access)
            else:
                self.perform([use])
            self._stand(resource, access.use)
            if access.use & WRITES:
                self._announced.add(resource)
                self._written_by_pass.add(resource)

    def bind_graphics(self, uses: ShaderUses) -> None:
        self.add_draw_uses(uses.each, uses.tables)
        self.graphics, self._rebind = uses, not self._may_be_in_pass

    def before_draw(self) -> None:
        """Other commands may have come since the bind."""
        if self.graphics is ENDED_BY_PASS:
            raise UsageError("a pass has ended the binding of this draw: call bind() again")
        if self.graphics is not None and self._rebind:
            if not self._may_be_in_pass:
                raise UsageError("a draw needs a pass: record it in `with commands.render(...)`")
            self.bind_graphics(self.graphics)

    def note_raw_pipeline(self) -> None:
        self.graphics = None

    def note_raw_binding(self) -> None:
        """The beginning of its pass counts as a raw call anyway."""

    # Raw calls

    def before_raw_call(self) -> None:
        if self._seen:
            self._order_all()
        self._note_raw_call()

    def _note_raw_call(self) -> None:
        summaries = self.summaries
        while self._to_reopen:
            resource = self._to_reopen.pop()
            standing = self._standing[resource]
            # Unless a seen command has come since, a full barrier has ordered the standing reads.
            ordered = not (standing & WRITES or self._seen)
            summaries[resource] = reopened(summaries[resource], standing, ordered)
        self._announced, self._upload_ends = set(), None
        self._raw = self._may_be_in_pass = self.has_raw_calls = True

    def before_raw_dispatch(self) -> None:
        """A declared write of a shader orders all later dispatches with a raw pipeline."""
        if self._raw_dispatch and self._declared & _SHADER_WRITE:
            self._order_all()
        self.before_raw_call()
        self._raw_dispatch = True
        self._may_be_in_pass = self.escaped

    def before_pass(self, flags: int) -> None:
        """Vulkan forbids a barrier between the halves of a suspended pass."""
        self._continues |= bool(flags & RESUMING) and not self.suspended
        self._seen = (self._seen or self._raw or bool(flags & SUSPENDING)) and not flags & RESUMING
        self._written_by_pass = self._announced
        self.before_raw_call()
        self.suspended = bool(flags & SUSPENDING)

    def after_end_method(self) -> None:
        """A pass from an earlier command buffer ends with a full barrier: see `suspended.py`."""
        self.resumes |= self._continues
        if self._continues and not self.suspended:
            self._order_all()
            self._continues = False

    def end_pass(self) -> None:
        self._written_by_pass = set()
        self._note_raw_call()
        if self.graphics is not None:  # its draws were seen commands
            self.graphics, self._seen = ENDED_BY_PASS, not (self.escaped or self.suspended)
        self._may_be_in_pass = self.escaped


def _needs_a_barrier(resource: Tracked, access: Access) -> UsageError:
    return UsageError(
        f"{resource} needs a barrier before {name_of(access.use)}, and no barrier can be recorded "
        "inside a render pass: give the resource to commands.use() before the pass begins"
    )

"""Which spans of a trace are model calls, kept right as spans arrive in any order.

One request is often recorded several times over, by a framework, its model layer and the
provider's client. The innermost span is the call. A wrapper's or an agent's usage counts only
while nothing beneath it has any. What is known beneath a span only ever grows, so news climbs the
tree until it reaches a span that already has it, and a span costs O(1) amortised. Spans that
tell of one call side by side are found by `twins`.
"""

from collections.abc import Hashable, Iterator

from attrs import define
from msgspec.structs import replace

from kortecx.facts import ModelUsed
from kortecx.formats._planning import twins

_CALL = 1  # a model span, with no tool in between
_MEASURED_CALL = 2  # the same, with usage
_USAGE = 4  # usage on any span at all


@define(eq=False)
class _Node:
    step: str
    kind: str | None = None
    """None until the span itself arrives."""
    parent: "_Node | None" = None
    top: "_Node | None" = None
    """Some ancestor: a short cut to the root."""
    below: int = 0
    towards_call: "_Node | None" = None
    """The child under which a model span was first found."""
    reported: ModelUsed | None = None
    recorded: ModelUsed | None = None
    stands: bool = False
    """Nothing above or beneath it takes its place."""
    repeated_in: frozenset[Hashable] = frozenset()
    """The groups in which another span, beside it, tells of the same call."""

    @property
    def measured(self) -> bool:
        usage = self.reported
        return bool(usage and (usage.input_tokens, usage.output_tokens) != (None, None))

    @property
    def news(self) -> int:
        """What its parent learns from it."""
        own = _USAGE if self.measured else 0
        if self.kind == "tool":
            return own | self.below & _USAGE
        if self.kind == "model":
            own |= _CALL | (_MEASURED_CALL if self.measured else 0)
        return own | self.below

    @property
    def holds_usage(self) -> bool:
        superseding = _MEASURED_CALL if self.kind == "model" else _USAGE
        return self.measured and not self.below & superseding


class CallTree:
    def __init__(self) -> None:
        self._nodes: dict[str, _Node] = {}
        self._touched: dict[str, _Node] = {}
        self._groups: dict[Hashable, dict[str, ModelUsed]] = {}

    def __len__(self) -> int:
        return len(self._nodes)

    def add(self, step: str, parent: str | None, kind: str) -> bool:
        """False when the parent would close a cycle, and so was not taken."""
        node = self._node(step)
        node.kind = kind
        above = self._node(parent) if parent else None
        cycle = above is not None and _root(above) is node
        if not cycle:
            node.parent = node.top = above
        self._spread(node)
        return not cycle

    def has_call(self, step: str) -> bool:
        """Whether the span is a model's, or has one beneath it with no tool in between."""
        return bool(self._node(step).news & _CALL)

    def report(self, step: str, usage: ModelUsed) -> None:
        node = self._node(step)
        node.reported = usage
        self._spread(node)

    def restore(self, step: str, fact: ModelUsed) -> None:
        """Take in a fact that `changes` gave earlier, here or in another process."""
        self._node(step).recorded = fact
        self.report(step, replace(fact, withdrawn=False))

    def changes(self) -> Iterator[ModelUsed]:
        """The facts that bring the record in line with the spans added since the last time."""
        touched = self._touched
        self._touched = {}
        seen: set[_Node] = set()
        judged: dict[_Node, bool] = {}
        """Whether each is an innermost model span."""
        groups: dict[Hashable, None] = {}
        for node in touched.values():
            line = _line_through(node, seen)
            # A holder above a call without usage stands in for it, so the request counts once.
            stood_in = any(above.holds_usage for above in line[:-1])
            for member in line:
                is_call = member.kind == "model" and not member.below & _CALL
                member.stands = member.holds_usage or (is_call and not stood_in)
                judged[member] = is_call
                groups |= dict.fromkeys(self._regroup(member))
        for key in groups:
            for node in self._find_repeats(key):
                judged.setdefault(node, True)
        for node, is_call in judged.items():
            if node.reported and (node.stands or is_call or node.recorded):
                fact = replace(node.reported, withdrawn=not node.stands or bool(node.repeated_in))
                if fact != node.recorded:
                    node.recorded = fact
                    yield fact

    def _regroup(self, node: _Node) -> Iterator[Hashable]:
        """File a span among those that may be its twins, and give the keys of their groups."""
        if node.reported is None:
            return
        for key in twins.group_keys(node.reported):
            group = self._groups.setdefault(key, {})
            if node.stands:
                group[node.step] = node.reported
            else:
                group.pop(node.step, None)
                node.repeated_in -= {key}
            yield key

    def _find_repeats(self, key: Hashable) -> Iterator[_Node]:
        """The spans of a group that have become, or have ceased to be, another one's twin."""
        repeats = twins.repeats(key, self._groups[key])
        for node in map(self._node, self._groups[key]):
            if (node.step in repeats) != (key in node.repeated_in):
                node.repeated_in ^= {key}
                yield node

    def _node(self, step: str) -> _Node:
        if step not in self._nodes:
            self._nodes[step] = _Node(step)
        return self._nodes[step]

    def _spread(self, node: _Node) -> None:
        self._touched[node.step] = node
        while (parent := node.parent) and (fresh := node.news & ~parent.below):
            parent.below |= fresh
            if fresh & _CALL:
                parent.towards_call = node
            node = self._touched[parent.step] = parent


def _root(node: _Node) -> _Node:
    while node.top:
        node.top = node.top.top or node.top
        node = node.top
    return node


def _line_through(node: _Node, seen: set[_Node]) -> list[_Node]:
    """The spans, outermost first, that lead to the same innermost model span as this one."""
    if node in seen:
        return []
    while node.parent and node.parent.towards_call is node:
        node = node.parent
    line = [node]
    while (inner := line[-1].towards_call) is not None:
        line.append(inner)
    seen.update(line)
    return line

"""Walking a tree that foreign files may have left broken."""

from collections.abc import Iterator, Mapping


def walk_tree(parents: Mapping[str, str | None]) -> Iterator[tuple[str, str | None, int]]:
    """Each id once with its parent and depth, depth first. Orphans and cycles become roots."""
    children: dict[str | None, list[str]] = {}
    for step, parent in parents.items():
        children.setdefault(parent if parent in parents else None, []).append(step)
    seen: set[str] = set()
    for root in (*children.get(None, ()), *parents):
        stack: list[tuple[str, str | None, int]] = [(root, None, 0)]
        while stack:
            step, parent, depth = stack.pop()
            if step not in seen:
                seen.add(step)
                yield step, parent, depth
                stack.extend((child, step, depth + 1) for child in reversed(children.get(step, ())))

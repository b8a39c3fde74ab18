"""How an integration says what decides the result of one call."""

from collections.abc import Mapping

from attrs import frozen


@frozen
class DependsOn:
    """What decides a call's result without being part of its identity.

    Pass one as an ignored argument of a step. The objects in it then count for a re-run in place
    of the step's own function and its other ignored arguments, which are the integration's
    plumbing. A resume never looks at them, and only their hashes are stored.
    """

    named: Mapping[str, object]
    """Each object under the name that a re-run shows when it has changed."""

"""The `throttle` option of a step."""

from attrs import field, frozen

from kortecx.errors import InvalidInput
from kortecx.facts import check_name


@frozen
class Throttle:
    """A limit that all steps with a throttle of this name share, across all runs and hosts.

    concurrent: how many attempts may be executing at once.
    per_minute: how many may start in any 60 seconds.
    """

    name: str
    concurrent: int | None = field(default=None, kw_only=True)
    per_minute: int | None = field(default=None, kw_only=True)

    def __attrs_post_init__(self) -> None:
        check_name(self.name, "A throttle's name")
        limits = {"concurrent": self.concurrent, "per_minute": self.per_minute}
        given = {option: limit for option, limit in limits.items() if limit is not None}
        if not given:
            raise InvalidInput(f"Throttle {self.name} needs concurrent=, per_minute= or both.")
        for option, limit in given.items():
            if type(limit) is not int or not 1 <= limit <= 2**31:
                raise InvalidInput(
                    f"Throttle {self.name}: {option} is a whole number from 1, not {limit!r:.40}."
                )

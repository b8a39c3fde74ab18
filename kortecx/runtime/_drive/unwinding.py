"""Keeping an ordinary pause out of the host's logs."""

from kortecx.runtime._drive.threads import asyncio_task


def expect_task_to_raise() -> None:
    """The run is stopping, so nobody may ask this task for its exception. asyncio would log that."""
    if task := asyncio_task():
        task.add_done_callback(lambda done: done.cancelled() or done.exception())

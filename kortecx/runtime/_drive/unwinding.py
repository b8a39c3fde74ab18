"""Keeping an ordinary pause out of the host's logs."""

from kortecx.runtime._drive.threads import asyncio_task


def expect_task_to_raise() -> None:
    """The run is stopping, so this task's exception may go unread, which asyncio would log."""
    if task := asyncio_task():
        task.add_done_callback(lambda done: done.cancelled() or done.exception())

"""Runs a host's projection over a store, going on from a checkpoint wherever that is safe.

The answer is always what `Projection.fold` gives for the same entries. A checkpoint is passed
over, and the fold starts further back, when any of these has happened since it was stored:

- the reducer, what it reads, or the class of an own fact that it met has changed (`_maker`);
- a run has been erased or pruned, or the journal is no longer the same one (`sidecars`);
- a model call that the checkpoint counts has been replaced or withdrawn (`_project`).

A state that would not come back from storage as it went in gets no checkpoint (`_states`).
"""

from kortecx.storage.projecting._maker import CodeParts
from kortecx.storage.projecting._project import project
from kortecx.storage.projecting._states import as_from_a_checkpoint

__all__ = ["CodeParts", "as_from_a_checkpoint", "project"]

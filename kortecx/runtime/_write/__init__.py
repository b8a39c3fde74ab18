"""Getting facts into the journal, for workflows and for the recorder alike.

A `RunWriter` holds a run's lease and appends its batches in order, and the `Heartbeat` keeps that
lease alive. `Reporter` has what code can say about itself. `results` and `failures` turn outcomes
into what is stored, and `redaction` and `withheld` keep credentials out of it.

- After a fault in storing, nothing more of that run is stored, so a record has no holes.
- What a caller gets is made from the stored bytes, so a resume gets the very same.
"""

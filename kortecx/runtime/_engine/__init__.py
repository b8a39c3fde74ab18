"""One pass over a run: from the top of the workflow to its end, a pause or an interruption.

`play` runs the workflow's code in a `Frame`. Each step that it calls becomes a `Call`, which the
frame's *performer* takes to its outcome. The performer of a real run is `perform`: it asks the pure
`decide` what happens to the call, and carries that out by serving the record (`serve`), waiting
for a person (`approvals`, `divergence`, `limits`) or executing the step (`attempts`). A replay and
an evaluation bring performers of their own. What the calls of a pass share is the `Execution`.

- A result is stored before its caller sees it, and an effect is staged on disk before it fires.
- A caller gets what the record holds, on the first execution and on every later one.
- An error that is meant for the workflow travels as `Deliver`. Any other is a fault of ours or of
  the store: it stops the pass, and leaves the run to be resumed.
"""

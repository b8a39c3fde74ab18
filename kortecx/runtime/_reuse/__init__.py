"""What a step depends on, and whether any of that has changed.

The property: if each step is a deterministic function of its arguments, the code, the process's
state, the environment and local files, a re-run's result equals a fresh run's. So a step is reused
only if all of these can be shown to be unchanged, as in a build system.

Before a call, `fingerprint` hashes all that it can read of the process. `walk` goes from the step's
function through the project's code (`bytecode`, `paths`, `classes`) and the objects that it reaches
(`objects`, `libraries`, `origins`), to the settings and patches inside libraries (`library_setup`,
`library_state`, found by `mentions`, `library_calls` and `library_places`) and the files that
compiled code may open (`native`). Each thing found is a *part*, with a name for `why` to show.
A `snapshot` of the walk tells the next call, in microseconds, that nothing has moved.

During the call, `observer` notes the files and environment variables that it `reads`, and `caches`
remembers those that went into a cache, for the later steps that hit it.

After the call, the snapshot tells whether the step changed what it reads. That, and what was
observed, is its `manifest`, which is stored with its outcome. `check` compares a `recorded`
manifest with the present.

Three rules hold throughout:

- Whatever is not understood counts whole, or makes the step execute. Only narrowing needs a reason.
- No code of the project is run to look at it, and nothing here raises into a step.
- Only names and hashes are stored.
"""

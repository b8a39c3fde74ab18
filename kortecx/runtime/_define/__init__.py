"""What users write: steps, workflows, agents and the app that holds them.

A definition knows its function, options and annotations, and nothing of how a run goes. When it
is called inside a run, it hands the call to the `ActiveFrame` that `current.place` holds. So this
package imports no engine, and outside a run a step is just its function.
"""

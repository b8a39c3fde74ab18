"""Keeping all that a framework's tool does, so that serving it from the record changes nothing.

A step of the user's own has an annotation that says what it returns, and a list of what it raises.
A framework's tool has neither, and it may also change the context that it was given. So:

- `classes` says which classes can be kept, and finds one again among those that are loaded.
- `objects` turns a value of those classes into plain data and back.
- `errors` does the same for an exception.
- `changes` describes what became of an object that tools share, and does it again.
- `carrying` says which step made which change, when several run at once.
- `given` checks a result that a person gives in a fork.
- `reading` says which parts of its context a tool's code can look at.

Nothing here imports a module for a stored name, and no constructor is run with stored fields.
"""

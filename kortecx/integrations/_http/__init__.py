"""How one HTTP request becomes a step, for `kortecx.integrations.http`.

- `request` decides what identifies the step, what only a re-run looks at, and what is secret.
- `exchange` follows the reply as it arrives, and makes the step's result from it.
- `events`, `reading` and `usage` work out what a reply says: its text, its end and its bill.
- `kept` is a reply as the record has it, and turns one back into a response.
- `routes` sends a request the way that its client would have sent it without kortecx.

The caller of a request that is really sent gets the real reply, whatever the record leaves out.
"""

"""The operations themselves: one class for each attribute of a client, such as `kx.runs`."""

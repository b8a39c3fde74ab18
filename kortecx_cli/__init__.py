"""The `kx` command."""

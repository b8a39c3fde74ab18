"""Results as text for people. Everything is written through `kortecx_cli.terminal`."""

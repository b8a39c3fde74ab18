"""One module per family of commands, imported when one of them is asked for."""

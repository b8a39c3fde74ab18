"""OTLP traces: reading them, receiving them, and writing a run as one."""

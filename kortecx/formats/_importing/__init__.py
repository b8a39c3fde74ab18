"""Importing files and folders, with what is large kept on disk until it is written."""

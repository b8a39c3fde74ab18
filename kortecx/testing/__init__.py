"""Help for testing workflows, folds and storage backends."""

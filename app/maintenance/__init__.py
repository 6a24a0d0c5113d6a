"""Looking after a study for years: its weights, the health and size of its store, and forgetting."""

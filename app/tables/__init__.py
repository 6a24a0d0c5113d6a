"""A study's results as pandas tables. Nothing here imports torch or Prefect."""

"""The plan, the Prefect flow that carries it out, and the Dask cluster under it.

Only `flow`, `cluster` and `server` import Prefect or Dask, and only once there is work to do.
"""

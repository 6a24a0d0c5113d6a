"""The plan, the Prefect flow that carries it out, and the Dask cluster under it.

Prefect and Dask are imported only once there is work to do.
"""

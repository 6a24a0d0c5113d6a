"""Variables that must be set before Prefect is imported, or before a worker starts."""

import os

LOOPBACK = "127.0.0.1"

ALLOCATOR = {"MALLOC_TRIM_THRESHOLD_": str(2**29), "MALLOC_MMAP_THRESHOLD_": str(2**25)}
"""For workers. Dask would have glibc hand memory back at once, so that torch faults in every tensor anew."""
SLEEPING_THREADS = {"OMP_WAIT_POLICY": "PASSIVE"}
"""For workers. A thread that spins while it waits takes the core from the one that it waits for."""


def keep_private() -> None:
    """Set the environment so that libraries send no telemetry, and reach this machine without a proxy."""
    os.environ.update(
        DO_NOT_TRACK="1",
        HF_HUB_DISABLE_TELEMETRY="1",
        PREFECT_SERVER_ANALYTICS_ENABLED="false",
        PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY="false",
        PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT="false",
    )
    direct = (os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or "").split(",")
    if LOOPBACK not in direct and direct != ["*"]:
        os.environ["no_proxy"] = os.environ["NO_PROXY"] = ",".join(filter(None, [*direct, LOOPBACK]))

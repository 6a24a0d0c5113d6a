"""What must be set before Prefect is imported, in this process and in those that it starts."""

import os

LOOPBACK = "127.0.0.1"


def keep_private() -> None:
    """No telemetry, and no talk with this machine through a proxy."""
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

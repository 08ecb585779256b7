"""Prefect flows: thin wrappers around the plain steps, and the only importer of prefect."""

import os

# Prefect reads these on import. Without them it reports usage to its makers.
for name, value in {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
}.items():
    os.environ.setdefault(name, value)

# A proxy cannot reach a server on this machine's loopback. Libraries differ in which spelling they read.
_direct = [host for name in ("no_proxy", "NO_PROXY") for host in os.environ.get(name, "").split(",") if host]
if "*" not in _direct:
    os.environ["no_proxy"] = os.environ["NO_PROXY"] = ",".join(
        dict.fromkeys([*_direct, "127.0.0.1", "localhost", "::1"])
    )

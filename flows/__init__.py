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

"""The switches that stop vendors' packages from calling home. They must be set before import."""

TELEMETRY_OFF = {
    "ORT_DISABLE_TELEMETRY": "1",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "NNCF_CI": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "TOPHUB_LOCATION": "NONE",
}

"""The accuracy of detectors, for `pipeline`, `eval` and `tune`."""

"""The caller's side of the runner service. A run over its socket imports very little."""

#: `unix:PATH`, or a URL. While it is set, runs go to that service.
RUNNER_VARIABLE = "REGISTRY_RUNNER"

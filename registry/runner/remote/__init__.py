"""The caller's side of the runner service. Over its socket, a run imports next to nothing."""

#: `unix:PATH`, or a URL. While it is set, runs go to that service.
RUNNER_VARIABLE = "REGISTRY_RUNNER"

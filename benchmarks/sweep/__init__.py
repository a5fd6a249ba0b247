"""Every estimator and command beside its fastest peer, through each interface and on awkward inputs."""

"""One effect shared by a marker and an event: the integral beside its plug-in shortcuts."""

from functools import cached_property

import numpy as np

from jointmix.arrays import Array
from jointmix.integration.distributions import Discrete, Normal
from jointmix.integration.integrate import LogFunction, NormalIntegrand, evaluate, integrate_as
from jointmix.integration.ladder import Request


class SharedEffect:
    """A subject's likelihood with the effect integrated out, or plugged in given the marker."""

    def __init__(
        self, log_marker: LogFunction, log_event: LogFunction, prior: Normal | Discrete, request: Request
    ) -> None:
        self._log_marker = log_marker
        self._log_event = log_event
        self._prior = prior
        #: The two integrals, with their logarithms and errors.
        self.marker = integrate_as(log_marker, prior, request)
        self.joint = integrate_as(lambda b: evaluate(log_marker, b) + evaluate(log_event, b), prior, request)

    @property
    def marker_density(self) -> float:
        """The marker's density, with the effect integrated out."""
        return self.marker.value

    @property
    def integrated(self) -> float:
        """The likelihood: `marker_density` times the posterior mean of the event's contribution."""
        return self.joint.value

    @cached_property
    def plugin_mean(self) -> float:
        """`marker_density` times the event's contribution at the effect's posterior mean."""
        return self._plug_in(self.marker.weights @ self.marker.nodes)

    @cached_property
    def plugin_mode(self) -> float:
        """`marker_density` times the event's contribution at the effect's posterior mode."""
        if isinstance(self._prior, Discrete) or self._prior.rank == 0:
            return self._plug_in(self.marker.nodes[np.argmax(self.marker.weights)])
        integrand = NormalIntegrand(self._log_marker, self._prior)
        return self._plug_in(integrand.effects(integrand.mode))

    def _plug_in(self, effect: Array) -> float:
        return float(np.exp(self.marker.log_value + evaluate(self._log_event, effect[None, :])[0]))


def shared_effect(
    log_marker: LogFunction,
    log_event: LogFunction,
    prior: Normal | Discrete,
    *,
    integration: str = "auto",
    nodes: int | None = None,
    tolerance: float = 1e-8,
    seed: int = 0,
) -> SharedEffect:
    """Integrate a marker's density times an event's contribution over the effect that they share.

    The other arguments are those of `integrate`.

    Parameters
    ----------
    log_marker
        The log of the marker's density, as a function from an (n, d) array of effects to n values.
    log_event
        The log of the event's contribution, likewise.
    """
    return SharedEffect(log_marker, log_event, prior, Request(integration, nodes, tolerance, seed))

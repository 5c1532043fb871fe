"""A user's Flax module as the encoder of an agent's network."""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxworld.errors import JaxworldValueError, join_names
from jaxworld.learned.agent.observations import describe_spec, observation_spec
from jaxworld.learned.agent.user_code import UserCode
from jaxworld.ops.trees import is_float
from jaxworld.rollouts.user_functions import report_failures

_PROBE_BATCH = 7  # any size that is unlikely to be one of an observation's own


class UserEncoder(nn.Module):
    """Applies a user's module to a batch, whether it is written for one observation or for a batch.

    The user's module has its parameters under "module".
    """

    code: UserCode

    @nn.compact
    def __call__(self, observations: Any) -> Float[Array, "n features"]:
        """Returns the features of observations with one leading axis."""
        module = self.code.require("encoder")
        example = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape[1:], leaf.dtype), observations)
        takes_batch = _takes_batch(self.code, example)
        if takes_batch:
            example = jax.tree.map(lambda leaf: leaf[None], example)
        with report_failures(f"the encoder {self.code.name}"):
            params = self.param("module", lambda key: module.init(key, example).get("params", {}))
            encode: Callable[[Any], Any] = functools.partial(module.apply, {"params": params})
            return (encode if takes_batch else jax.vmap(encode))(observations)


def as_encoder(encoder: Any, where: str) -> nn.Module:
    """Returns a Flax module, given one or a class or function that makes one without arguments."""
    if callable(encoder) and not isinstance(encoder, nn.Module):
        with report_failures(f"{where}: making the Flax module by calling {getattr(encoder, '__name__', 'it')}()"):
            encoder = _instantiate(encoder) if isinstance(encoder, type) else encoder()
    if not isinstance(encoder, nn.Module):
        raise JaxworldValueError(f"{where}: an encoder must be a flax.linen.Module, not {type(encoder).__name__}")
    return encoder


@functools.cache
def _instantiate(module_class: type) -> Any:
    """Returns the same instance each time, so that the runs which name one class share their compiled programs."""
    return module_class()


def _takes_batch(code: UserCode, example: Any) -> bool:
    """Returns whether a user's module is written for a batch, and not for one observation. Raises if for neither.

    A module that accepts both is given single observations, so that it cannot mix those of a batch.
    """
    batch = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((_PROBE_BATCH, *leaf.shape), leaf.dtype), example)
    failures = []
    for inputs, batch_shape in ((example, ()), (batch, (_PROBE_BATCH,))):
        try:
            _check_module(code, inputs, batch_shape)
            return bool(batch_shape)
        except JaxworldValueError as error:
            failures.append(error)
    on_one, on_batch = (str(failure).rstrip(".") for failure in failures)
    message = f"{on_one}. Its input is {describe_spec(observation_spec(example))}."
    if on_batch != on_one:
        message += f" On a batch of {_PROBE_BATCH}, {on_batch}."
    raise JaxworldValueError(message) from failures[0].__cause__


def _check_module(code: UserCode, inputs: Any, batch_shape: tuple[int, ...]) -> None:
    what = f"the encoder {code.name}"
    with report_failures(what):
        features, variables = jax.eval_shape(lambda x: code.value.init_with_output(jax.random.key(0), x), inputs)
    if others := [collection for collection in variables if collection != "params"]:
        raise JaxworldValueError(f"{what} keeps {join_names(others)}, and may have only params. Use nn.LayerNorm.")
    if not (is_float(features) and features.size and features.ndim and features.shape[:-1] == batch_shape):
        found = describe_spec(observation_spec(features))
        raise JaxworldValueError(f"{what} must return one vector of floats for each observation, not {found}")

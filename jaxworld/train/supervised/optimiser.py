"""The optimiser that an `[optimiser]` table describes."""

import optax

from jaxworld.train.supervised.config import OptimiserTable

_FINAL_LEARNING_RATE = 0.01  # as a fraction of the peak


def make_optimiser(settings: OptimiserTable, total_steps: int) -> optax.GradientTransformation:
    """Returns the optimiser, with a schedule that ends after `total_steps` gradient steps."""
    schedule = optax.warmup_cosine_decay_schedule(
        init_value=0.0,
        peak_value=settings.learning_rate,
        warmup_steps=int(settings.warmup * total_steps),
        decay_steps=total_steps,
        end_value=settings.learning_rate * _FINAL_LEARNING_RATE,
    )
    if settings.muon:
        optimiser = optax.contrib.muon(
            schedule, ns_steps=3, beta=0.9, weight_decay=settings.weight_decay, adam_b2=0.99, consistent_rms=0.2
        )
    else:
        optimiser = optax.adamw(schedule, b2=0.99, weight_decay=settings.weight_decay)
    return optax.chain(optax.clip_by_global_norm(settings.max_gradient), optimiser)

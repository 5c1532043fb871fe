"""A differentiable first-person world simulator in JAX."""

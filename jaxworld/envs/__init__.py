"""Our worlds behind the interfaces of RL libraries."""

"""The state, the world and the stage contract, on which everything else stands."""

"""The observation function of depth.toml."""

import jaxworld as jw


def observe(world: jw.World, state: jw.State) -> dict:
    """Returns the colour, the depth and the ammunition, all of which ViZDoom can give too."""
    frame = world.render(state)
    return {"rgb": frame.rgb, "depth": frame.depth.clip(max=450), "bullets": state.entities.attributes["bullets"][0]}

"""The real ViZDoom behind our interfaces."""

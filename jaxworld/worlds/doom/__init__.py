"""WAD files and the game's tables."""

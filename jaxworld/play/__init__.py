"""A world that is played in a browser: `session.py` runs the game, `server.py` carries it, and `page/` shows it."""

"""`jaxworld play`: a world that is played in a browser.

There are four threads. The game thread owns all mutable state. The others compile, use the disk and serve the page, and
they reach that state only by posting callbacks to the game thread.

- `server` serves `page/`, and one WebSocket for each of the browser's `tabs`.
- `messages` are what a tab sends, `handlers` act on them, and `updates` are what it is sent.
- `game_loop` is the game thread, which is an `inbox` thread, and `worker` runs background jobs.
- `video_loop` takes the game thread's place when a video model is played.
- `session` holds all that the game thread owns. `game` holds the current state and the history for rewinding.
- `world_versions` loads a world and watches its files, `compiled_world` compiles it, and `stage_choices` swaps stages.
- `controls` and `agents` produce the players' actions.
- `inspector`, `neural_view`, `recorder` and `folder` serve the page's panels.
"""

"""Writes the files of this folder. Run it in a copy of the folder, with a checkout of 90dc865 on PYTHONPATH."""

import contextlib
import json
import tarfile
from pathlib import Path

import jax

import jaxworld as jw
from jaxworld.record import record
from jaxworld.storage.media import write_media
from jaxworld.storage.recordings.importing import import_videos
from jaxworld.train import sweep, train
from jaxworld.worlds.catalogue import list_worlds

WALK = jw.Action(forward=1.0, turn=0.3)


def walked(world, state, ticks):
    for _ in range(ticks):
        state = world.step(state, WALK)
    return state


def stop_in_second_trial(done, trials):
    if done > 1:
        raise KeyboardInterrupt


def main():
    worlds = {name: jw.make(name, resolution=(8, 8)) for name in [*list_worlds(), "freedoom2/MAP01"]}
    shapes = {name: jax.eval_shape(jw.World.reset, world, jax.random.key(0)) for name, world in worlds.items()}
    sizes = {name: sum(leaf.size for leaf in jax.tree.leaves(state)) for name, state in shapes.items()}
    facts = {name: {"fingerprint": world.fingerprint, "state_numbers": sizes[name]} for name, world in worlds.items()}
    Path("worlds.json").write_text(json.dumps(facts, indent=1) + "\n")
    jw.save("last_stand", worlds["examples/last_stand"])
    jw.save("works", worlds["examples/works"])

    for name, world in {"maze": worlds["maze"], "coins": jw.make("coins.toml")}.items():
        state = walked(world, world.reset(jax.random.key(0)), 25)
        jw.save(f"{name}_states", {"now": state, "later": walked(world, state, 25)})

    record("coins.toml", "recording", episodes=2, steps=20, channels="camera rgb", resolution=(8, 8))
    record("coins.toml", "states_recording", episodes=1, steps=20, channels="state")
    write_media("clip.mp4", jax.numpy.zeros((3, 8, 8, 3), "uint8"), 10)
    Path("clip.csv").write_text("forward,score\n1,10\n0,20\n1,30\n")
    import_videos("clip.mp4", "imported", resolution=(8, 8))
    train("run.toml", "run", callback=lambda metrics: metrics["update"] == 1)
    with contextlib.suppress(KeyboardInterrupt):
        sweep("sweep.toml", "sweep", progress=stop_in_second_trial)

    with tarfile.open("stored.tar.gz", "w:gz") as archive:  # they are hundreds of small files
        for path in sorted(Path().iterdir()):
            if path.is_dir() or path.stem == "clip":
                archive.add(path)


def make_models():
    record("maze", "frames", episodes=1, steps=20, channels="rgb depth semantic", resolution=(8, 8))
    sizes = {"resolution": [8, 8], "patch": 4, "width": 32, "depth": 1}
    for name, own in {"renderer": {"history": 1}, "video": {"channels": 8, "window": 1}}.items():
        config = {"learner": "supervised", "steps": 80, "data": {"recordings": ["frames"]}, "model": {"name": name}}
        config["model"] |= sizes | own
        config["optimiser"] = {"batch": 4, "batches": 20, "learning_rate": 0.01}
        jw.save(name, jw.load(train(config, f"{name}_run").out / "final"))

    key = jax.random.key(0)
    world = jw.make("maze", resolution=(8, 8))
    frame = world.render(world.reset(key))
    renderer = jw.load("renderer")
    carry = jw.load("video").begin(frames=frame.rgb[None])
    rgb, _ = renderer.draw(frame, renderer.start(), key)
    video, _ = jw.load("video").advance(carry, WALK, None, key)
    jw.save("drawn", {"frame": frame, "carry": carry, "rgb": rgb, "video": video})
    with tarfile.open("models.tar.gz", "w:gz") as archive:
        for name in ("renderer", "video", "drawn"):
            archive.add(name)


if __name__ == "__main__":
    main()
    make_models()

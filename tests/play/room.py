"""The one small world that these tests play, and a client that stands in for a browser tab."""

import contextlib
import json
import queue
import struct

import jax.numpy as jnp
import numpy as np
from flax import struct as pytrees

from jaxworld.learned.video.base import ConditioningConfig
from jaxworld.play.folder import PlayFolder
from jaxworld.play.game_loop import GameLoop
from jaxworld.play.session import Settings
from jaxworld.play.tabs import Tab
from jaxworld.play.world_versions import make_world_version

TIMEOUT = 120  # seconds; only a failure waits so long
RESOLUTION = (24, 32)
ROOM = """
description = "<img src=x id=injected> & <b>bold</b>"

[terrain]
grid = '''
@..b
@...
'''
legend.b.kind = "ball"

[kinds.ball]
height = 64

[variables]
luck = 3

[episode]
combat = false
start_tick = 8
living_reward = 0.5
timeout = 1000000
buttons = ["move_forward"]
"""


class StubRenderer(pytrees.PyTreeNode):
    """Stands in for a neural renderer. Red is how many frames its carry has seen, and green the class."""

    resolution = (8, 8)
    repeat = 3

    def start(self):
        return 0

    def draw(self, frame, carry, key):
        red = jnp.full_like(frame.semantic, carry + 1)
        return jnp.stack([red, frame.semantic, 0 * red], axis=-1), carry + 1


class StubVideoModel:
    """Stands in for a video model. Red is how many frames it has walked, and green its yaw in hundredths."""

    resolution = (4, 4)
    repeat = 1
    stride = 1
    conditioning = ConditioningConfig("attention", "concatenation", "none", ("room",))

    def begin(self, caption):
        assert caption == "room"
        return np.zeros(3)

    def advance(self, carry, action, states, key):
        carry = carry + np.array([action.forward, 100 * action.yaw, 0])
        return np.broadcast_to(carry.round().astype(np.uint8), (1, 4, 4, 3)), carry


def room_game_loop(folder, load_renderer=StubRenderer):
    """The file lies beside the folder, so that all tests' worlds have one name and share their compiled programs."""
    path = folder.parent / "<i>room.toml"
    path.write_text(ROOM)
    settings = Settings(str(path), PlayFolder(folder), load_renderer, ("state", "camera", "rgb"))
    return GameLoop(make_world_version(str(path), {"resolution": RESOLUTION}), settings), path


class Client:
    """A tab without a browser. Its attributes hold the latest messages that `wait_until` has read."""

    def __init__(self, game_loop):
        self.game_loop = game_loop
        self._inbox = queue.SimpleQueue()
        self.tab = Tab(self._inbox.put)
        self.status = {}
        self.frame = {}  # its header
        self.pixels = None
        self.fields = {}  # of the inspector
        self.notices = []
        game_loop.add_tab(self.tab)

    def send(self, type, **rest):
        self.game_loop.receive(self.tab, json.dumps({"type": type, **rest}))

    def wait_until(self, condition):
        for _ in range(TIMEOUT * 10):
            if condition():
                return
            with contextlib.suppress(queue.Empty):
                self._handle(self._inbox.get(timeout=0.1))
        raise AssertionError(f"the condition never held: {self.status}, {self.frame}, {self.notices}")

    def notice(self, type, **rest):
        """Sends a message, and returns the answer."""
        self.notices.clear()
        self.send(type, **rest)
        self.wait_until(lambda: self.notices)
        return self.notices[0]

    def steps(self, count, *held):
        """Steps the paused game with some buttons held, and waits for the result."""
        played = self.frame["played"]
        self.send("input", held=held)
        for _ in range(count):
            self.send("step")
        self.send("input")
        self.wait_until(lambda: self.frame["played"] == played + count)
        self.wait_until(lambda: self.fields["world/tick"] == str(self.frame["tick"]))

    def _handle(self, data):
        if isinstance(data, bytes):
            (length,) = struct.unpack_from("<I", data)
            self.frame = json.loads(data[4 : 4 + length])
            pixels = np.frombuffer(data, np.float32 if self.frame["view"] == "depth" else np.uint8, offset=4 + length)
            self.pixels = pixels.reshape(self.frame["height"], self.frame["width"], -1).squeeze()
            self.send("drawn")
        elif (message := json.loads(data))["type"] == "status":
            self.status = message
        elif message["type"] == "inspection":
            self.fields = {field["name"]: field["value"] for field in message["fields"]}
        else:
            self.notices.append(message["text"])

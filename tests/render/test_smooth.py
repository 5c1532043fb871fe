"""Smooth frames: close to ordinary ones, with gradients that agree with finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import jaxworld as jw
from jaxworld.render.pictures import Picture
from jaxworld.render.smooth.mipmaps import build_mipmaps

HALL = '''
[terrain]
grid = """
......
...#..
....^^
......
"""
legend."^" = { floor = 24 }

[kinds.ball]
shape = "ball"
colour = "red"
radius = 12
height = 24

[[spawns]]
kind = "player"
at = [40, 110]

[[spawns]]
kind = "ball"
at = [170, 80]
'''
PARAMS = ("terrain/heights", "renderer/light", "renderer/extra_light", "renderer/textures")


@pytest.fixture(scope="module")
def hall(world_from):
    """Returns a function that renders the hall with a directional derivative, and the inputs that it can vary."""
    world = world_from(HALL, resolution=(48, 64), float_textures=True)
    state = world.reset(jax.random.key(0))
    inputs = {name: world.params[name] for name in PARAMS}
    inputs |= {"camera": jnp.array([40.3, 110.2, 0.05]), "ball": jnp.array([170.4, 80.1, 0.0])}

    def draw(inputs):
        tuned = world.with_params({name: inputs[name] for name in PARAMS})
        posed = state
        for slot, (x, y, yaw) in ((0, inputs["camera"]), (len(state.entities.id) - 1, inputs["ball"])):
            posed = tuned.place(posed, x=x, y=y, yaw=yaw, entity=slot)
        frame = tuned.render(posed, smooth=True)
        return frame.rgb, (frame, tuned.render(posed))

    draw_jvp = jax.jit(lambda inputs, direction: jax.jvp(draw, (inputs,), (direction,), has_aux=True))

    def render(changes=(), **direction):
        """Returns the smooth RGB, its derivative along `direction`, and the smooth and the ordinary frame."""
        tangents = {name: np.zeros(value.shape, np.float32) for name, value in inputs.items()}
        tangents |= {name: tangents[name] + np.float32(value) for name, value in direction.items()}
        primals = inputs | {name: np.float32(value) for name, value in dict(changes).items()}
        return jax.device_get(draw_jvp(primals, tangents))

    return render, jax.device_get(inputs)


def test_a_smooth_frame_is_near_the_ordinary_one_and_shares_its_other_channels(hall):
    render, _ = hall
    rgb, _, (smooth, ordinary) = render()
    assert rgb.dtype == np.float32 and 0 <= rgb.min() < rgb.max() <= 1
    difference = rgb - ordinary.rgb / 255  # most of it is the ordinary frame's aliasing, which a blur removes
    assert np.abs(difference).mean() < 0.06 and np.abs(gaussian_filter(difference, (2, 2, 0))).mean() < 0.015
    assert np.abs(rgb.mean(axis=(0, 1)) - ordinary.rgb.mean(axis=(0, 1)) / 255).max() < 0.015
    assert (smooth.instance == ordinary.instance).all() and smooth.instance.any()


@pytest.mark.parametrize(
    ("name", "step"),
    [("camera", (0, 0, 0.03)), ("camera", (0, 3, 0)), ("camera", (5, 0, 0)), ("ball", (0, 4, 0)), ("ball", (8, 0, 0))],
)
def test_the_derivative_follows_silhouettes_over_whole_pixels(hall, name, step):
    """With plain colours, point samples change only as edges cross them, which a gradient through textures misses."""
    render, inputs = hall
    texels = np.arange(len(inputs["renderer/textures"]))[:, None]
    plain = {"renderer/textures": 0.5 + 0.5 * np.sin(texels // 16384 * np.array([1.0, 2.3, 3.7]))}
    plain["renderer/light"] = np.full_like(inputs["renderer/light"], 255)
    _, derivative, _ = render(plain, **{name: step})
    ahead, behind = (render(plain | {name: inputs[name] + sign * np.array(step)})[0] for sign in (0.5, -0.5))
    analytic, numeric = (gaussian_filter(image, (3, 3, 0)).ravel() for image in (derivative, ahead - behind))
    assert np.corrcoef(analytic, numeric)[0, 1] > 0.9
    assert analytic.std() / numeric.std() == pytest.approx(1, abs=0.2)


def test_raising_a_step_moves_its_edge(hall):
    render, inputs = hall
    heights = inputs["terrain/heights"]
    near = {"camera": (190.3, 100.2, 0.05)}
    step = 3.0 * (heights == 24)
    _, derivative, _ = render(near, **{"terrain/heights": step})
    ahead, behind = (render(near | {"terrain/heights": heights + sign * step})[0] for sign in (0.5, -0.5))
    analytic, numeric = (gaussian_filter(image, (3, 3, 0)).ravel() for image in (derivative, ahead - behind))
    assert np.corrcoef(analytic, numeric)[0, 1] > 0.9


@pytest.mark.parametrize("name", ["renderer/light", "renderer/extra_light"])
def test_light_has_a_gradient_and_changes_ordinary_frames_too(hall, name):
    render, inputs = hall
    (ahead, _, (_, bright)), (behind, _, (_, dark)) = (render({name: inputs[name] + change}) for change in (-12, -28))
    derivative = render({name: inputs[name] - 20}, **{name: 16})[1]
    assert derivative.mean() == pytest.approx((ahead - behind).mean(), rel=0.05)
    assert derivative.mean() == pytest.approx((bright.rgb.mean() - dark.rgb.mean()) / 255, rel=0.15)


def test_a_frame_is_linear_in_its_textures(hall):
    render, inputs = hall
    rgb, derivative, _ = render(**{"renderer/textures": inputs["renderer/textures"]})
    np.testing.assert_allclose(derivative, rgb, atol=1e-5)


def test_rebuilt_float_mipmaps_match_the_packed_ones():
    rng = np.random.default_rng(0)
    shapes = [(1, 1), (1, 9), (3, 3), (16, 64), (57, 41)]
    pictures = [Picture(rng.integers(256, size=shape, dtype=np.uint8), rng.random(shape) < 0.8) for shape in shapes]
    colours = rng.integers(256, size=(256, 3), dtype=np.uint8)
    packed = build_mipmaps(pictures, colours, tunable=False)
    floats = build_mipmaps(pictures, colours, tunable=True)
    rebuilt = jax.jit(lambda floats: floats.with_textures(floats.textures).texels)(floats)
    # The middle texel of an odd side may go to either half.
    assert np.isclose(rebuilt, packed.texels.view(np.uint8).reshape(-1, 4) / 255, atol=0.02).mean() > 0.995


def test_a_real_map_with_grates_monsters_and_a_weapon_has_finite_gradients():
    pytest.importorskip("vizdoom")
    world = jw.make("freedoom2/MAP01", resolution=(30, 40))
    state = world.reset(jax.random.key(0))

    @jax.jit
    def error_and_gradient(world, position):
        def error(position):
            moved = state.replace(entities=state.entities.replace(position=position))
            return jnp.abs(world.render(moved, smooth=True).rgb - world.render(moved).rgb / 255).mean()

        return jax.value_and_grad(error)(position)

    position = state.entities.position
    # Beside each of some things, exactly on it, and outside the level.
    places = [*(np.asarray(position[1::9]) + np.array([-48, 0, 0])), position[1], np.array([1e5, 0, 0])]
    errors, gradients = zip(*(error_and_gradient(world, position.at[0].set(place)) for place in places), strict=True)
    assert np.isfinite(gradients).all() and np.any(np.array(gradients)[:, 1:])
    assert np.median(errors) < 0.04 and max(errors) < 0.1


def test_smooth_must_be_a_bool(world_from):
    world = world_from(HALL)
    with pytest.raises(jw.JaxworldError, match="smooth must be True or False"):
        world.render(jax.eval_shape(world.reset, jax.random.key(0)), smooth="no")

"""Made-up pictures that are no digits: letters, scribbles, spirals and noise."""

from collections.abc import Callable
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy.interpolate import CubicSpline

LETTERS = "AEFHKMNPRUVWXYacefhkmnprtuvwxy"  # without those that are written like a digit
_FONTS = "DejaVuSans", "DejaVuSans-Oblique", "DejaVuSansMono", "cmss10", "STIXGeneralItalic"
_SIDE = 200


def letter(random: np.random.Generator) -> Image.Image:
    font = Path(matplotlib.get_data_path(), "fonts", "ttf", f"{random.choice(_FONTS)}.ttf")
    page, text = Image.new("L", (_SIDE, _SIDE), 255), random.choice([*LETTERS])
    ImageDraw.Draw(page).text((100, 100), text, 0, ImageFont.truetype(font, 130), anchor="mm")
    return page.rotate(random.uniform(-12, 12), Image.Resampling.BILINEAR, fillcolor=255)


def scribble(random: np.random.Generator) -> Image.Image:
    points = random.uniform(35, 165, (random.integers(6, 14), 2))
    return _stroke(CubicSpline(np.linspace(0, 1, len(points)), points)(np.linspace(0, 1, 300)))


def spiral(random: np.random.Generator) -> Image.Image:
    along = np.linspace(0, 1, 300)
    angle = 2 * np.pi * (random.random() + random.choice([-1, 1]) * random.uniform(2, 4) * along)
    return _stroke(100 + 80 * along[:, None] * np.c_[np.cos(angle), np.sin(angle)])


def noise(random: np.random.Generator) -> Image.Image:
    side = random.choice([28, 64, 256])
    return Image.fromarray(random.integers(0, 256, (side, side, 3), np.uint8))


KINDS: dict[str, Callable] = {own.__name__: own for own in (letter, scribble, spiral, noise)}


def write(kind: str, folder: Path, count: int = 200) -> Path:
    (folder := folder / kind).mkdir(parents=True, exist_ok=True)
    for seed in range(count):
        KINDS[kind](np.random.default_rng(seed)).save(folder / f"{seed}.png")
    return folder


def _stroke(points: np.ndarray) -> Image.Image:
    page = Image.new("L", (_SIDE, _SIDE), 255)
    ImageDraw.Draw(page).line([*map(tuple, points)], 0, width=7, joint="curve")
    return page

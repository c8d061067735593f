"""Pages of handwriting as scanners, tablets and phones give them, made from MNIST's digits."""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter


def ink_of(digit, height, thin=0.6):
    """A digit's strokes, `height` pixels to MNIST's 28, as opacity. A higher `thin` is finer."""
    large = Image.fromarray(digit[..., 0]).filter(ImageFilter.GaussianBlur(0.5))
    large = np.asarray(large.resize((height, height), Image.Resampling.BICUBIC), np.float32)
    return ((large / large.max() - thin) * 12 + 0.5).clip(0, 1)


def with_ink(size, placed):
    """The opacity of a (height, width) page with each (ink, top, left) on it."""
    page = np.zeros(size, np.float32)
    for ink, top, left in placed:
        area = page[top : top + len(ink), left : left + len(ink)]
        np.maximum(area, ink, out=area)
    return page


def photograph(opacity, random):
    """Pen on paper in uneven light, with a hard shadow, specks of dirt and noise."""
    height, width = opacity.shape
    shadow, dirt = (Image.new("L", (width, height)) for _ in range(2))
    corners = [random.uniform(0.2, 0.8, 2) * (width, height)]
    angle = random.uniform(0, 2 * np.pi)
    for turn in np.linspace(0, random.uniform(1, 3), 4):
        corners.append(
            corners[0] + 4 * width * np.array([np.cos(angle + turn), np.sin(angle + turn)])
        )
    ImageDraw.Draw(shadow).polygon([tuple(corner) for corner in corners], 255)
    for x, y in random.random((6, 2)) * (width, height):
        ImageDraw.Draw(dirt).circle((x, y), width / 500, 200)
    light = 1 - np.float32(random.uniform(0.3, 0.6) / 255) * np.asarray(shadow)
    light *= np.linspace(1, random.uniform(0.7, 1), width, dtype=np.float32)
    covered = np.maximum(opacity, np.asarray(dirt) / np.float32(255))
    grey = light * (225 - np.float32(random.uniform(110, 190)) * covered)
    grey += 4 * random.standard_normal(grey.shape, np.float32)
    return Image.fromarray(grey.clip(0, 255).astype(np.uint8))


def photo_of(digit, random, size=(600, 800)):
    side = int(random.uniform(0.15, 0.8) * size[0])
    top, left = (random.integers(length - side) for length in size)
    ink = ink_of(digit, side, thin=random.uniform(0.45, 0.72))
    return photograph(with_ink(size, [(ink, top, left)]), random)

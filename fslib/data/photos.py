"""Real photographs that need no download: those inside the scikit-image package."""

from importlib import resources

from fslib.data.decoding import Framing
from fslib.data.folders import load_files
from fslib.data.images import ImageSet

FILES = {
    "cat": "chelsea.png",
    "coffee": "coffee.png",
    "astronaut": "astronaut.png",
    "rocket": "rocket.jpg",
    "motorcycle": "motorcycle_left.png",
    "camera": "camera.png",
}


def photographs(size: int = 224) -> ImageSet:
    """The central square of each photograph, as a class of its own."""
    folder = resources.files("skimage") / "data"
    by_class = {name: [str(folder / file)] for name, file in FILES.items()}
    return load_files(by_class, Framing(size, crop=1.0), cache=False)

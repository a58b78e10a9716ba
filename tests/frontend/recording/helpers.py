"""What the tests of recording share."""

import io
from concurrent.futures import ThreadPoolExecutor

from PIL import Image
from torchvision import transforms as T

from stoker.frontend.patches import unwrap
from tests.frontend.pillow.recording import USUAL_CALLS
from tests.support import MEAN_AND_STD, jpeg_bytes, picture

JPEG = jpeg_bytes(picture(90, 120))
TAIL = T.Compose([T.ToTensor(), T.Normalize(*MEAN_AND_STD)])


def make_image():
    return Image.open(io.BytesIO(JPEG)).convert("RGB").resize((80, 70))


def is_deferred(image):
    return not isinstance(vars(image)["_im"], type(Image.core.new("L", (1, 1))))


def on_a_thread(call):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(call).result()


def codes():
    return [unwrap(getattr(*call.place)).__code__ for call in USUAL_CALLS.values()]


OWN_CODES = codes()

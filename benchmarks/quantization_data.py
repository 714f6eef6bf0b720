"""Real inputs for quantization.py: crops of the photos that scikit-image ships, and English sentences."""

from pathlib import Path

import numpy as np
from PIL import Image

PHOTOS = """
    astronaut.png brick.png camera.png cell.png chelsea.png clock_motion.png coffee.png coins.png grass.png gravel.png
    hubble_deep_field.jpg ihc.png moon.png motorcycle_left.png retina.jpg rocket.jpg
""".split()  # noqa: SIM905
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def crops(photos, count, seed):
    """Squares of any size from 160 pixels up, at any place, scaled to 224 and normalized as for ImageNet."""
    import skimage

    random = np.random.default_rng(seed)
    images = [Image.open(Path(skimage.data_dir, name)).convert("RGB") for name in photos]
    for number in range(count):
        image = images[number % len(images)]
        side = int(random.integers(160, min(image.size) + 1))
        left, top = (int(random.integers(size - side + 1)) for size in image.size)
        pixels = np.asarray(image.resize((224, 224), Image.BILINEAR, (left, top, left + side, top + side)), np.float32)
        yield {"pixel_values": np.ascontiguousarray(((pixels / 255 - MEAN) / DEVIATION).transpose(2, 0, 1)[None])}


def sentences():
    """32 to calibrate with, and 100 others, as MiniLM's inputs."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json"))
    tokenizer.no_padding()
    samples = []
    for line in Path(__file__).with_name("sentences.txt").read_text().splitlines():
        ids = np.array([tokenizer.encode(line).ids])
        samples.append({"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)})
    return samples[:32], samples[32:]

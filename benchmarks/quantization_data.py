"""Inputs to quantize with: crops of the photos that scikit-image ships, English sentences, and synthetic speech."""

import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from measuring import Arrays
from PIL import Image

PHOTOS = """
    astronaut.png brick.png camera.png cell.png chelsea.png clock_motion.png coffee.png coins.png grass.png gravel.png
    hubble_deep_field.jpg ihc.png moon.png motorcycle_left.png retina.jpg rocket.jpg
""".split()  # noqa: SIM905
WORDS = "down go left no off on right stop up yes bed cat happy house marvin seven".split()  # noqa: SIM905
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
SAMPLES = 32


def samples_and_tests(model: str, tests: int, split: int = 0) -> tuple[list[Arrays], Iterator[Arrays]]:
    """For MiniLM, sentences. For the others, a quarter of the photos give the samples, and the rest the tests."""
    if model == "minilm":
        inputs = sentences()
        return inputs[:SAMPLES], iter(inputs[SAMPLES:][:tests])
    seen = PHOTOS[split::4]
    return list(crops(seen, SAMPLES, seed=0)), crops([name for name in PHOTOS if name not in seen], tests, seed=1)


def crops(photos: Sequence[str], count: int, seed: int) -> Iterator[Arrays]:
    """Scaled to 224 and normalized as for ImageNet."""
    for image in pixels(photos, count, seed, 224, smallest=160):
        yield {"pixel_values": np.ascontiguousarray(((image / 255 - MEAN) / DEVIATION).transpose(2, 0, 1)[None])}


def pixels(photos: Sequence[str], count: int, seed: int, size: int, smallest: int) -> Iterator[np.ndarray]:
    """Squares of any size from `smallest` up, at any place, scaled to `size`. The values are from 0 to 255."""
    import skimage

    random = np.random.default_rng(seed)
    images = [Image.open(Path(skimage.data_dir, name)).convert("RGB") for name in photos]
    for number in range(count):
        image = images[number % len(images)]
        side = int(random.integers(smallest, min(image.size) + 1))
        left, top = (int(random.integers(extent - side + 1)) for extent in image.size)
        yield np.asarray(image.resize((size, size), Image.BILINEAR, (left, top, left + side, top + side)), np.float32)


def spoken_words(count: int, seed: int) -> Iterator[np.ndarray]:
    """A second of espeak-ng's speech in noise, as MLPerf Tiny's features: 49 frames of 10 cepstral coefficients."""
    from scipy import fft, signal

    random = np.random.default_rng(seed)
    mels = 1127 * np.log1p(np.array([*np.linspace(0, 8000, 257), 20, 4000]) / 700)
    edges = np.linspace(*mels[-2:], 42)
    filters = np.maximum(1 - np.abs(mels[:-2, None] - edges[1:-1]) / (edges[1] - edges[0]), 0)
    voices = [f"{accent}+{variant}" for accent in ("en-us", "en-gb") for variant in ("m1", "m3", "m7", "f2", "f4")]
    words = [_spoken(word, voice) for word in WORDS for voice in random.choice(voices, 4, replace=False)]
    for _ in range(count):
        word = words[random.integers(len(words))]
        word = signal.resample_poly(word, int(random.integers(13, 20)), 22)[:16000]
        sound = random.normal(0, 10 ** random.uniform(-3.5, -1.5), 16000)
        start = random.integers(16001 - len(word))
        sound[start : start + len(word)] += word / word.max()
        frames = np.lib.stride_tricks.sliding_window_view(sound, 480)[::320] * signal.get_window("hann", 480)
        energies = np.log(np.abs(fft.rfft(frames, 512)) @ filters + 1e-6)
        yield np.float32(fft.dct(energies)[:, :10] / np.sqrt(80))


def _spoken(word: str, voice: str) -> np.ndarray:
    wave = subprocess.run(["espeak-ng", "-z", "-v", voice, "--stdout", word], check=True, capture_output=True).stdout
    return np.frombuffer(wave[44:], np.int16).astype(np.float64)


def sentences() -> list[Arrays]:
    """As MiniLM's inputs."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json"))
    tokenizer.no_padding()
    samples = []
    for line in Path(__file__).with_name("sentences.txt").read_text().splitlines():
        ids = np.array([tokenizer.encode(line).ids])
        samples.append({"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)})
    return samples

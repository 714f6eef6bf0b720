from ops.drawing import case


@case("dft", dtypes=["float32"], draws=2, tolerance=1e-4)
def dft(d):
    shape = d.shape(1, 2)
    return d.call(d.tensor(shape), d.tensor(shape), d.flag())


@case("stft", dtypes=["float32"], draws=2, tolerance=1e-4)
def stft(d):
    length = d.integer(2, 9)
    width = d.integer(1, length)
    return d.call(d.tensor((2, 33)), d.tensor([width]), length, d.integer(1, 4), width, d.flag(), d.flag())


@case("baton.fft", dtypes=["float32", "float64"], draws=2)
def fft(d):
    shape = d.shape(1, 2)
    return d.call(d.tensor(shape), d.tensor(shape))

import numpy as np
from ops.drawing import ALL, case

from baton.ops.histogram import Histogram, blank


@case("baton.tally", dtypes=ALL, draws=4, tolerance=0)
def histogram(d):
    shape = d.shape(1)
    attrs = Histogram(d.choice(None, d.axis(len(shape))), d.flag())
    earlier = d.array(shape, "float64") * d.choice(0, 1e-3, 1, 50)
    histograms = attrs.reference(earlier, blank(attrs.extents(np.shape(earlier))[1], d.choice(16, 256)))
    return attrs(d.tensor(shape, special=True), d.input(histograms, fixed=True))


@case("baton.probe", draws=1)
def probe(d):
    return d.call(d.tensor(), d.tensor(), number=3)

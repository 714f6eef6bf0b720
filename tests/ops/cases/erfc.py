from ops.drawing import FLOATS, case


@case("baton.erfc", dtypes=FLOATS, draws=2)
def erfc(d):
    return d.call(d.tensor(special=True))

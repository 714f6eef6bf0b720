from ops.drawing import INTEGERS, case


@case("baton.measure", dtypes=INTEGERS)
def measure(d):
    return d.call(d.weight((d.integer(0, 4),), low=0, high=9))

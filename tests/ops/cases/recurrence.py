from ops.drawing import case


@case("baton.recurrence", dtypes=("float32", "float64"), draws=2)
def recurrence(d):
    cell, gates, states, vectors = d.choice(("rnn", 1, 1, 1), ("gru", 3, 1, 1), ("lstm", 4, 2, 3))
    direction, count = d.choice(("forward", 1), ("reverse", 1), ("bidirectional", 2))
    steps, batch, hidden = d.integer(1, 5), d.size(), d.size()
    return d.call(
        d.tensor((steps, batch, count, gates, hidden)),
        d.weight((count, gates, hidden, hidden), low=-0.3, high=0.3),
        d.tensor((states, count, batch, hidden)),
        d.tensor((count, vectors, hidden)),
        d.tensor((batch,), "int32", low=0, high=steps),
        cell,
        direction,
        linear_before_reset=d.flag(),
        clip=d.choice(None, 2.0),
    )

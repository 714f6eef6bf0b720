from ops.drawing import ALL, case


@case("trilu", dtypes=ALL)
def trilu(d):
    return d.call(d.tensor(d.shape(2, 3)), d.tensor((), d.choice("int32", "int64"), low=-3, high=3), d.flag())


@case("matrix_set_diag", dtypes=ALL)
def matrix_set_diag(d):
    *batch, rows, columns = shape = d.shape(2, 3)
    low, high = sorted(d.integers(2, max(1 - rows, -2), min(columns - 1, 2)))
    longest = min(rows + min(high, 0), columns - max(low, 0))
    diagonal = d.tensor((*batch, *[high - low + 1] * (low != high), longest))
    return d.call(d.tensor(shape), diagonal, low, high, d.flag(), d.flag())


@case("sequence_mask", dtypes=ALL)
def sequence_mask(d):
    shape, axis = d.shape(2), d.integer(0, 1)
    lengths = d.tensor([shape[1 - axis]], d.choice("int32", "float32"), low=0, high=shape[axis])
    return d.call(d.tensor(shape), lengths, 1, axis)


@case("reverse_sequence", dtypes=ALL)
def reverse_sequence(d):
    shape = d.shape(2, 3)
    time, batch = d.shuffled(range(len(shape)))[:2]
    return d.call(d.tensor(shape), d.tensor([shape[batch]], "int32", low=-1, high=shape[time] + 1), time, batch)

from ops.drawing import FLOATS, case


@case("baton.dequantize_blocks", dtypes=FLOATS, symbolic=False)
def dequantize_blocks(d):
    bits, block, rows, length = d.choice(2, 4, 8), d.choice(4, 16, 32), d.size(), d.integer(1, 70)
    blocks = rows, -(-length // block)
    codes = d.weight((*blocks, block * bits // 8), "uint8", low=0, high=255)
    zero_points = d.weight(d.choice((), blocks), d.choice("uint8", "float32"), low=0, high=2**bits - 1)
    return d.call(codes, d.weight(blocks), zero_points, bits, length)

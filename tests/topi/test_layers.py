"""The less common parts of `topi`, and their NumPy answers in `topi.testing`, against NumPy and PyTorch."""

import numpy as np
import pytest
from te.kernel_running import numbers
from topi.test_topi import check

from baton import BatonError, te, topi
from baton.topi import image, nn, testing, utils

torch = pytest.importorskip("torch")
f = torch.nn.functional
LINE, IMAGE, VOLUME, CHANNELS = numbers(1, 2, 7), numbers(1, 4, 4, 3), numbers(1, 2, 3, 2, 3), numbers(4)


def by_torch(function, *args, **options):
    args = (torch.from_numpy(np.ascontiguousarray(x)) if isinstance(x, np.ndarray) else x for x in args)
    return function(*args, **options).numpy()


def last(array):
    return np.ascontiguousarray(np.moveaxis(array, 1, -1))


def check_rows(arrays, rows):
    """A row is a function of the tensors, the right answer, and perhaps what `topi.testing` makes of it."""
    check(lambda *tensors: [row[0](*tensors) for row in rows], arrays, [row[1] for row in rows])
    agree(*(row[1:] for row in rows if len(row) == 3))


def agree(*pairs):
    for number, (expected, actual) in enumerate(pairs):
        assert actual.shape == expected.shape, number
        np.testing.assert_allclose(actual, expected, 1e-5, 1e-5, err_msg=f"answer {number}")


def test_convolutions_of_one_and_three_axes():
    taps, cube = numbers(3, 2, 2), numbers(4, 1, 2, 1, 2)
    line, volume = by_torch(f.conv1d, LINE, taps, None, 2, 1, 3), by_torch(f.conv3d, VOLUME, cube, None, 1, 1, 1, 2)
    turned = np.ascontiguousarray(cube.transpose(2, 3, 4, 1, 0))
    rows = [
        (lambda x, w, *_: nn.conv1d_ncw(x, w, 2, 1, 3), line, testing.conv1d_ncw_python(LINE, taps, 2, 1, 3)),
        (lambda x, w, *_: nn.conv1d_nwc(topi.transpose(x, (0, 2, 1)), topi.transpose(w), 2, 1, 3), last(line)),
        (
            lambda _, __, x, w: nn.conv3d_ndhwc(x, w, 1, 1, 1, 2),
            last(volume),
            testing.conv3d_ndhwc_python(last(VOLUME), turned, 1, 1, 2),
        ),
    ]
    check_rows([LINE, taps, last(VOLUME), turned], rows)


@pytest.mark.parametrize(
    ("stride", "padding", "extra", "groups"), [((2, 3), (1, 0), (1, 2), 2), ((2, 1), (3, 1), (0, 0), 1)]
)
def test_a_transposed_convolution(stride, padding, extra, groups):
    weight = numbers(4, 3, 3, 2)
    row = (
        lambda x, w: nn.group_conv2d_transpose_nchw(x, w, stride, padding, "float32", extra, groups),
        by_torch(f.conv_transpose2d, IMAGE, weight, None, stride, padding, extra, groups),
        testing.conv2d_transpose_nchw_python(IMAGE, weight, stride, padding, extra, groups),
    )
    check_rows([IMAGE, weight], [row])


def test_normalizing_and_padding():
    variance = CHANNELS**2
    blocks = (
        np.pad(IMAGE, [(0, 0), (0, 0), (1, 1), (0, 0)])
        .reshape(2, 2, 3, 2, 3)
        .transpose(1, 3, 0, 2, 4)
        .reshape(4, 2, 3, 3)
    )
    rows = [
        (
            lambda x, c: nn.batch_norm(x, c, c, c, c * c, epsilon=1)[0],
            by_torch(f.batch_norm, IMAGE, CHANNELS, variance, CHANNELS, CHANNELS, eps=1),
        ),
        (lambda x, c: nn.group_norm(x, c, c, 2, 1, [2, 3]), by_torch(f.group_norm, IMAGE, 2, CHANNELS, CHANNELS)),
        (lambda x, c: nn.instance_norm(x, c, c, [2, 3]), by_torch(f.group_norm, IMAGE, 4, CHANNELS, CHANNELS)),
        (lambda x, c: nn.mirror_pad(x, (0, 0, 2, 1)), np.pad(IMAGE, [(0, 0), (0, 0), (2, 2), (1, 1)], "symmetric")),
        (
            lambda x, c: nn.space_to_batch_nd(x, (2, 2), (0, 1), (0, 1)),
            blocks,
            testing.space_to_batch_nd_python(IMAGE, (2, 2), (0, 1), (0, 1)),
        ),
        (
            lambda x, c: nn.batch_to_space_nd(nn.space_to_batch_nd(x, (2, 2), (0, 1), (0, 1)), (2, 2), (0, 1), (0, 1)),
            IMAGE,
            testing.batch_to_space_nd_python(blocks, (2, 2), (0, 1), (0, 1)),
        ),
    ]
    check_rows([IMAGE, CHANNELS], rows)
    with pytest.raises(BatonError, match="all but the batch and the channels"):
        nn.instance_norm(te.placeholder(IMAGE.shape), *[te.placeholder((4,))] * 2, [3])


def test_images():
    theta, boxes = numbers(1, 2, 3) / 4, np.float32([[0, 0, 1, 1]])
    grid = by_torch(f.affine_grid, theta, (1, 4, 2, 3), True)
    stretched = by_torch(f.interpolate, IMAGE, (8, 6), mode="bilinear", align_corners=True)
    rows = [
        (
            lambda x, *_: image.resize2d(x, None, (8, 6), "NCHW", "linear", "align_corners"),
            stretched,
            testing.resize2d_python(IMAGE, (2, 2), method="linear"),
        ),
        (lambda x, *_: nn.upsampling(x, 2, 1), IMAGE.repeat(2, 2)),
        (
            lambda x, _, box: image.crop_and_resize(x, box, topi.full((1,), "int32", 0), (8, 6)),
            stretched,
            testing.crop_and_resize_python(IMAGE, boxes, np.int32([0]), (8, 6), "NCHW"),
        ),
        (
            lambda x, t, _: image.grid_sample(x, image.affine_grid(t, (2, 3))),
            by_torch(f.grid_sample, IMAGE, grid, align_corners=True),
            testing.grid_sample_python(IMAGE, testing.affine_grid_python(theta, (2, 3))),
        ),
    ]
    check_rows([IMAGE, theta, boxes], rows)


def test_sorting_scattering_and_masking():
    table, order = numbers(3, 3), np.int32([2, 0, 1])
    ranked, diagonal = np.sort(table), table.copy()
    np.fill_diagonal(diagonal, table[0])
    rows = [
        (lambda x, i: topi.argsort(x, dtype="int32"), table.argsort(kind="stable")),
        (lambda x, i: topi.topk(x, 2, ret_type="values"), ranked[:, :0:-1]),
        (
            lambda x, i: topi.searchsorted(topi.sort(x), x),
            np.array(list(map(np.searchsorted, ranked, table))),
            testing.searchsorted_ref(ranked, table, False, "int64"),
        ),
        (lambda x, i: topi.scatter_nd(x, topi.expand_dims(i, 0), x, "add"), table + table[order.argsort()]),
        (lambda x, i: topi.adv_index(x, [i, topi.invert_permutation(i)]), table[order, order.argsort()]),
        (lambda x, i: topi.trilu(x, 1, True), np.triu(table, 1)),
        (
            lambda x, i: topi.matrix_set_diag(x, topi.reshape(topi.strided_slice(x, [0], [1]), (3,))),
            diagonal,
            testing.matrix_set_diag(table, table[0]),
        ),
        (
            lambda x, i: topi.sequence_mask(x, i, 9),
            np.where(np.c_[:3] < order, table, 9),
            testing.sequence_mask(table, order, 9, 0),
        ),
        (lambda x, i: topi.expand_like(i, x, [1]), np.tile(order[:, None], 3)),
        (lambda x, i: topi.elemwise_sum([x, x, utils.const_matrix(ranked)]), 2 * table + ranked),
        (lambda x, i: topi.arange(1, -1, -0.75), np.arange(1, -1, -0.75)),
    ]
    check_rows([table, order], rows)


def test_the_other_answers():
    weight, scores, labels = numbers(3, 4, 2, 2), numbers(3, 4), np.int64([3, 0, 1])
    plain, whole = by_torch(f.conv2d, IMAGE, weight), np.float32([[0, 0, 0, 2, 3]])
    agree(
        (
            by_torch(f.avg_pool2d, IMAGE, 2, 2, 1, count_include_pad=False),
            testing.poolnd_python(IMAGE, (2, 2), (2, 2), (1, 1), (1, 1), (1, 1), "avg", False),
        ),
        (
            last(by_torch(f.adaptive_max_pool2d, IMAGE, (3, 2))),
            testing.adaptive_pool(last(IMAGE), (3, 2), "max", "NHWC"),
        ),
        (by_torch(f.local_response_norm, IMAGE, 3, 0.1, 0.5, 2), testing.lrn_python(IMAGE, 3, 1, 2, 0.1, 0.5)),
        (by_torch(f.normalize, IMAGE), testing.l2_normalize_python(IMAGE, 1e-12, [1])),
        (by_torch(f.nll_loss, scores, labels, CHANNELS**2 + 1), testing.nll_loss(scores, labels, CHANNELS**2 + 1)),
        (by_torch(f.pixel_shuffle, IMAGE, 2), testing.depth_to_space_python(IMAGE, 2, "CRD")),
        (plain, testing.deformable_conv2d_nchw_python(IMAGE, np.zeros((1, 8, 3, 2), "float32"), weight, 1, 0, 1, 1, 1)),
        (IMAGE.max((2, 3), keepdims=True), testing.roi_pool_nchw_python(IMAGE, whole, 1, 1)),
        ((IMAGE**2).mean(1, keepdims=True), testing.correlation_nchw_python(IMAGE, IMAGE, 1, 0, 1, 1, (0, 0), True)),
        (scores[2:0:-1, 1:], testing.strided_slice_python(scores, [2, 1], [0, 9], [-1, 1])),
        (np.eye(4)[labels], testing.one_hot(labels, 1, 0, 4, -1, "float32")),
    )


def test_index_helpers():
    assert utils.unravel_index(utils.ravel_index((1, 2, 3), (2, 3, 5)), (2, 3, 5)) == [1, 2, 3]
    assert [utils.get_max_power2_factor(*given) for given in ((24,), (48, 8), (7,))] == [8, 8, 1]
    assert utils.is_dynamic_shape([2, utils.ceil_div(te.var("n"), 4)]) and utils.equal_const_int(utils.prod((2, 3)), 6)

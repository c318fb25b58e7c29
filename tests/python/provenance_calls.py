"""Calls of every operator that provenance has a rule for.

A string among the arguments stands for a tensor, with a letter for each dimension. Every size is 4,
so that no rule can be right by its shapes alone; a digit is a size of its own. The operator works
along the small letters, and must keep examples that lie along a capital apart. A prefix gives the
kind: `i:` indices, `m:` a mask, `f:` a mask that is never perturbed, `z:` complex numbers,
`c:` int8, `s:` positive definite matrices. Other values lie between 0 and 1.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch

# They have no kernel for a CPU.
GPU_ONLY = {
    "_pin_memory",
    "_cudnn_ctc_loss",
    "_thnn_fused_gru_cell",
    "_thnn_fused_lstm_cell",
    "cudnn_batch_norm",
    "cudnn_grid_sampler",
    "_scaled_dot_product_flash_attention",
    "_scaled_dot_product_efficient_attention",
    "_scaled_dot_product_cudnn_attention",
}
# Their results' sizes depend on the data, so they have tests of their own.
RAGGED = {"nonzero", "repeat_interleave", "bincount"}
# They need sparse, packed or grouped arguments, which test_any_owners.py, test_recurrent.py and
# test_sorted_rows.py give them.
IN_MODELS = {
    *["_grouped_mm", "_pack_padded_sequence", "_pad_packed_sequence", "_sparse_addmm", "_to_dense"],
    *["_sparse_coo_tensor_with_dims_and_tensors", "_sparse_compressed_tensor_unsafe", "_coalesce"],
    *["sparse_compressed_tensor", "_to_sparse", "_to_sparse_csr", "_coalesced", "col_indices"],
    *["_values", "values", "_indices", "indices", "detach"],
}


class Text(str):
    """A string that is no tensor."""


@dataclass
class Call:
    name: str
    arguments: tuple
    keywords: dict
    # How many leading results must keep the examples apart. Others may be sums over the batch.
    apart: int | None
    # Gives the results whose changes count, where draws shift with their neighbours' values.
    like: Callable | None


CALLS = []


def add(names, *arguments, apart=None, like=None, **keywords):
    CALLS.extend(Call(name, arguments, keywords, apart, like) for name in names.split())


X = "ABC"

# Element by element
add("_to_copy clone lift_fresh_copy abs angle isnan sgn tril triu nan_to_num celu elu gelu", X)
add("hardshrink hardsigmoid hardswish hardtanh leaky_relu log_sigmoid_forward mish silu", X)
add("neg log1p sqrt", X)
add("add sub mul div", X, X)
add("softplus softshrink dequantize sin relu frexp bernoulli zero cauchy", X)
add("log_normal exponential uniform random ones_like rand_like randn_like zeros_like", X)
add("empty_like", X, like=torch.zeros_like)
add("geometric fill full_like", X, 0.5)
add("randint_like", X, 9)
add("new_zeros new_ones", X, [4, 4])
add("new_full", X, [4, 4], 2.0)
add("new_empty", X, [4, 4], like=lambda x, size: torch.zeros(size))
add("new_empty_strided", X, [4, 4], [1, 4], like=lambda x, size, _: torch.zeros(size))
add("_conj_physical", "z:ABC")
add("fake_quantize_per_tensor_affine_cachemask", X, 0.01, 0, 0, 255)
add("threshold", X, 0.5, 0.0)
add("native_dropout", X, 0.5, True)
add("fill", X, "")
for other in (X, "BC", "A1C"):
    add("complex polar copysign floor_divide heaviside rsub eq ne lt le gt ge clamp", X, other)
    add("copy add mul atan2 maximum max min _prelu_kernel normal", X, other)
    add("masked_fill", X, "m:" + other, "")
    add("where", "m:" + other, X, "C")
    add("addcmul lerp", X, other, "C")
add("__lshift__ __rshift__ __ilshift__ __irshift__ bitwise_xor", "i:ABC", "i:BC")
add("rrelu_with_noise", X, X)
add("poisson _standard_gamma", X, like=torch.clone)
add("binomial", X, X, like=torch.add)
add("gelu_backward hardsigmoid_backward hardswish_backward mish_backward silu_backward", X, X)
add("tanh_backward _add_relu _standard_gamma_grad", X, X)
add("log_sigmoid_backward _prelu_kernel_backward _dirichlet_grad", X, X, X)
add("hardshrink_backward softshrink_backward", X, X, 0.5)
add("elu_backward", X, 1, 1, 1, False, X)
add("hardtanh_backward softplus_backward", X, X, 0.5, 0.9)
add("leaky_relu_backward", X, X, 0.1, False)
add("native_dropout_backward", X, "m:ABC", 2.0)
for reduction, x in enumerate([X, "abc", "abc"]):
    add("huber_loss mse_loss smooth_l1_loss soft_margin_loss", x, x, reduction)
    add("binary_cross_entropy", x, x, x[2], reduction)
    add("binary_cross_entropy_with_logits", x, x, x[2], x[1:], reduction)
    gradient = "" if reduction else X
    add("mse_loss_backward soft_margin_loss_backward", gradient, X, X, reduction)
    add("huber_loss_backward smooth_l1_loss_backward", gradient, X, X, reduction, 0.5)
    add("binary_cross_entropy_backward", gradient, X, X, "C", reduction)
add("bucketize isin", "i:AB", "i:k")
add("searchsorted", "k", "AB")
add("searchsorted", "Ak", "AB")

# Along named dimensions
add("all any", "m:abc")
add("amax aminmax argmax count_nonzero linalg_vector_norm max mean median min norm prod", "abc")
add("std sum var_mean nansum", "abc")
add("roll", "abc", [3])
add("amin sum logsumexp var flip", "aBc", [0, -1])
add("rot90", "aBc", 1, [0, 2])
for dim, x in [(0, "aBC"), (1, "AbC"), (-1, "ABc")]:
    for keepdim in (False, True):
        add("all any", "m:" + x, dim, keepdim)
        add("argmax argmin max median min mode nanmedian prod", x, dim, keepdim)
        add("amax amin logsumexp mean nansum sum", x, [dim], keepdim)
        add("std std_mean var var_mean", x, [dim], keepdim=keepdim)
        add("linalg_vector_norm norm", x, 2, [dim], keepdim)
        add("kthvalue", x, 2, dim, keepdim)
        add("aminmax", x, dim=dim, keepdim=keepdim)
    add("count_nonzero", "m:" + x, dim)
    add("cummax cummin cumprod cumsum logcumsumexp sort glu _safe_softmax", x, dim)
    add("glu_backward", x.replace(x[dim], "2"), x, dim)
    add("flip", x, [dim])
    add("roll", x, [1], [dim])
    add("topk", x, 2, dim)
    add("_softmax _log_softmax", x, dim, False)
    add("_softmax_backward_data _log_softmax_backward_data", x, x, dim, torch.float32)
    add("_fft_c2c", "z:" + x, [dim % 3], 0, True)
    add("_fft_c2r", "z:" + x, [dim % 3], 0, 6)
    add("_fft_r2c", x, [dim % 3], 0, True)
    add("linalg_cross", *[x.replace(x[dim], "3")] * 2, dim=dim)
    add("slice_backward", x, [8 if c.islower() else 4 for c in x], dim, 1, 8, 2)
    add("slice_scatter", x, x.replace(x[dim], "2"), dim, 1, 3)
    add("slice_scatter", x, x, dim)
    add("select_scatter", x, x.replace(x[dim], ""), dim, 1)
    add("select_backward", "AB", [4, 4, 4], dim, 1)
    add("cat", [X, X.replace(X[dim], "2"), X], dim)
    add("stack", [X, X], dim)
    add("index_select", x, dim, "i:I")
    add("gather", X.replace(X[dim], "k"), dim, "i:" + X)
    add("gather", x, dim, "i:222")
    add("scatter scatter_add", x, dim, "i:" + x, x)
    add("scatter_add", "abc", dim, "i:212", "abc")
    add("scatter", x, dim, "i:" + x, 2.0)
    add("scatter_reduce", x, dim, "i:" + x, x, Text("mean"))
    add("index_add index_copy", x, dim, "i:" + x[dim], x)
    add("index_fill", x, dim, "i:k", "")
    add("index_reduce", x, dim, "i:" + x[dim], x, Text("prod"))
add("repeat", "AB", [2, 2, 3])
add("constant_pad_nd", X, [1, 2, 0, 3])
add("constant_pad_nd", "Abc", [-1, 1, 2, -2])
add("diag_embed", "ABc")
add("diag_embed", "ABc", 1, 2, 0)

# Indices
add("index_select gather", "", 0, torch.tensor(0))
add("index _unsafe_index", "kBC", ["i:IJ"])
add("index", "AkC", [None, "i:IJ"])
add("index", "kBl", ["i:I1", None, "i:J"])
add("index", "Akl", [None, "i:I", "i:I"])
add("index", "AkCl", [None, "i:I", None, "i:I"])
add("index", X, ["f:AB"])
add("index", X, [None, "f:B"])
add("index", X, [torch.tensor([2, 0, 3, 1])])
add("masked_select", X, "f:BC")
add("embedding", "kD", "i:AB")
for accumulate in (False, True):
    add("index_put _index_put_impl _unsafe_index_put", "kBC", ["i:i"], "iBC", accumulate)
    add("index_put", "AkC", [None, "i:i"], "AiC", accumulate)
    add("index_put", "kBl", ["i:i", None, "i:i"], "iB", accumulate)
    add("index_put", "AkC", [torch.arange(4), "i:A"], "AC", accumulate)
    add("index_put", X, ["m:AB"], "", accumulate)
    add("index_put", X, [None, "m:BC"], "", accumulate)
add("masked_scatter", "ab", "m:ab", "kl")
add("masked_scatter", "AB", torch.ones(4, 4, dtype=torch.bool), "AB")
add("one_hot", "i:AB", 4)
for bags in ("_embedding_bag", "_embedding_bag_forward_only"):
    add(bags, "kd", "i:I", torch.arange(4), False, 0, False, "I", apart=1)
    add(bags, "kd", "i:i", torch.tensor([0, 1, 1, 4]), False, 1, False, None, True, apart=1)
    add(bags, "kd", "i:i", torch.tensor([0, 3]), False, 2, apart=1)

# Products
add("mm", "Nk", "kM")
add("_int_mm", "c:Nk", "c:kM")
add("addmm _addmm_activation", "M", "Nk", "kM")
add("addmm", "NM", "Nk", "kM")
add("bmm", "BNk", "BkM")
add("baddbmm", "BNM", "BNk", "BkM")
add("mv", "Nk", "k")
add("addmv", "N", "Nk", "k")
add("_cdist_forward", "BNk", "BMk", 1.0, None)
add("_euclidean_dist", "BNk", "BMk")
add("linalg_cholesky_ex linalg_inv_ex _linalg_det _linalg_eigh _linalg_svd", "s:Bij")
add("_linalg_slogdet linalg_lu_factor_ex linalg_matrix_exp linalg_qr cholesky_inverse", "s:Bij")
add("linalg_solve_triangular", "s:Bij", "BjM", upper=True)
add("linalg_solve_triangular", "s:ij", "BMi", upper=True, left=False)
add("cholesky_solve", "BjM", "s:Bij")

# Layers
IMAGE, PLANES, VOLUMES = "Nchw", "NChw", "NCdhw"
CONVOLUTION = ([1, 1], [1, 1], [1, 1], False, [0, 0], 1)
add("convolution", IMAGE, "oc33", "o", *CONVOLUTION)
add("convolution", IMAGE, "co33", "o", [1, 1], [1, 1], [1, 1], True, [0, 0], 1)
add("_convolution", IMAGE, "oc33", "o", *CONVOLUTION, False, False, False, False)
add("convolution_backward", "Nohw", IMAGE, "oc33", [4], *CONVOLUTION, [True] * 3, apart=1)
add("convolution_backward", "nohw", "nchw", "oc33", [4], *CONVOLUTION, [False, True, True])
add("native_layer_norm", "ABc", [4], "c", "c", 1e-5)
add("native_layer_norm", "Abc", [4, 4], "bc", "bc", 1e-5)
add("_fused_rms_norm", "ABc", [4], "c", 1e-5)
add("native_layer_norm_backward", "ABc", "ABc", [4], "AB1", "AB1", "c", "c", [True] * 3, apart=1)
add("native_group_norm", IMAGE, "c", "c", 4, 4, 16, 2, 1e-5)
add("native_group_norm_backward", IMAGE, IMAGE, "N2", "N2", "c", 4, 4, 16, 2, [True] * 3, apart=1)
for training, x in [(True, "nChw"), (False, "NCHW")]:
    add("native_batch_norm _native_batch_norm_legit", x, *"CCCC", training, 0.1, 1e-5, apart=1)
    add("native_batch_norm_backward", x, x, *"CCCCC", training, 1e-5, [True] * 3, apart=1)
add("_native_batch_norm_legit_no_training _batch_norm_no_update", "NCH", *"CCCC", 0.1, 1e-5)
add("_batch_norm_with_update", "nCh", *"CCCC", 0.1, 1e-5)
for reduction, n in enumerate("Nnn"):
    add("nll_loss_forward", n + "c", "i:" + n, "c", reduction, -100, apart=1)
    add("nll_loss2d_forward", n + "chw", f"i:{n}hw", "c", reduction, -100, apart=1)
    add("multi_margin_loss", n + "c", "i:" + n, 1, 1, "c", reduction)
    add("multilabel_margin_loss_forward", n + "c", f"i:{n}c", reduction)
    add("nll_loss_backward", "" if reduction else n, "Nc", "i:N", "c", reduction, -100, "")
    add("nll_loss2d_backward", "" if reduction else "Nhw", IMAGE, "i:Nhw", "c", reduction, -100, "")
    add("ctc_loss", f"t{n}c", f"i:{n}1", [4] * 4, [1] * 4, 0, reduction)
add("nll_loss_forward", "c", "i:", "c", 0, -100)
add("ctc_loss", "tNc", "i:n", [4] * 4, [1] * 4, 0, 0)
for first, x in [(True, "Ntc"), (False, "tNc")]:
    flags = (False, 1, 0.0, False, False, first)
    add("rnn_tanh rnn_relu", x, "1Nh", ["hc", "hg"], *flags)
    add("gru", x, "1N2", ["6c", "62"], *flags)
    add("lstm", x, ["1N2", "1N2"], ["8c", "82"], *flags)
add("grid_sampler_2d", IMAGE, "Nxy2", 0, 0, False)
add("grid_sampler_3d", "Ncdhw", "Nxyz3", 0, 0, False)
add("affine_grid_generator", "N23", [4, 4, 4, 4], False)
add("channel_shuffle", IMAGE, 2)
add("pixel_shuffle pixel_unshuffle", IMAGE, 2)
add("im2col", IMAGE, [2, 2], [1, 1], [0, 0], [1, 1])
add("im2col", "chw", [2, 2], [1, 1], [0, 0], [1, 1])
add("col2im", "Nkl", [3, 3], [2, 2], [1, 1], [0, 0], [1, 1])
ATTENTION = "_scaled_dot_product_flash_attention_for_cpu"
for mask in ("BHqk", "B11k", "qk"):
    add(ATTENTION, "BHqe", "BHke", "BHke", attn_mask=mask)
add(ATTENTION, "Bhqe", "B2ke", "B2ke")
add(ATTENTION + "_backward", "BHqe", "BHqe", "BHke", "BHke", "BHqe", "BHq", 0.0, False)
for kind, mask in enumerate(["m:qk", "m:Nk", "m:N2qk"]):
    projections = ("62", "6", "22", "2")
    add("_native_multi_head_attention", *["Nt2"] * 3, 2, 2, *projections, mask, True, True, kind)
    rest = (False, True, 1e-5, *"2222", "f2", "f", "2f", "2")
    add("_transformer_encoder_layer_fwd", "Nt2", 2, 2, *projections, *rest, mask, kind)
add("multinomial", "Nc", 2)
add("_sample_dirichlet", "ABc", like=lambda x: x.softmax(-1))
add("max_pool1d", "NCw", [2])
for rank, x in [(1, "NCw"), (2, PLANES), (3, VOLUMES)]:
    pads = f"reflection_pad{rank}d replication_pad{rank}d"
    add(pads, x, [1, 1] * rank)
    add(pads, x[1:], [1, 1] * rank)
    add(pads.replace("d ", "d_backward ") + "_backward", x, x, [1, -1] * rank)
    smooth = ["upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"][rank - 1]
    add(f"upsample_nearest{rank}d _upsample_nearest_exact{rank}d", x, [6] * rank)
    add(smooth, x, [6] * rank, False)
    add(f"upsample_nearest{rank}d_backward", x, [4] * rank, [4, 4] + [3] * rank)
    add(smooth + "_backward", x, [4] * rank, [4, 4] + [3] * rank, False)
    if rank > 1:
        window, small = [2] * rank, "NC" + "2" * rank
        for planes in (x, x[1:]) if rank == 2 else [x]:
            add(f"_adaptive_avg_pool{rank}d adaptive_max_pool{rank}d", planes, window)
            add(f"avg_pool{rank}d max_pool{rank}d_with_indices", planes, window)
        add(f"_adaptive_avg_pool{rank}d_backward", small, x)
        if rank == 2:  # The kernel for 3 misreads indices with gaps, so it has no rule.
            add("adaptive_max_pool2d_backward", small, x, "i:" + small)
        add(f"avg_pool{rank}d_backward", small, x, window, window, [0] * rank, False, True, None)
        steps = (window, window, [0] * rank, [1] * rank, False)
        add(f"max_pool{rank}d_with_indices_backward", small, x, *steps, "i:" + small)
add("max_pool2d", PLANES, [2, 2])
add("fractional_max_pool2d", PLANES, [2, 2], [2, 2], "nc2")
add("max_unpool2d", PLANES, "i:NChw", [8, 8])
add("max_unpool3d", VOLUMES, "i:NCdhw", [8] * 3, [2] * 3, [0] * 3)
add("upsample_bicubic2d _upsample_bicubic2d_aa _upsample_bilinear2d_aa", PLANES, [6, 6], False)

# Views, which need no rule, and operators that have none
add("permute", X, [2, 0, 1])
add("reshape", X, [2, 32])
add("unfold", X, 1, 2, 1)
add("diagonal", X, 1, 0, 2)
add("unbind", X, 1)
add("unsafe_split", X, 3, 1)
add("view_as_real conj", "z:ABC")
add("trace", "ab")
add("renorm", "abc", 2, 0, 1.0)
add("take", "ab", "i:c")

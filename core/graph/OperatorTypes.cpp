#include "core/graph/OperatorTypes.h"

#include <algorithm>
#include <unordered_set>

namespace seamline {

namespace {

using Names = std::unordered_set<std::string_view>;

bool isLoss(std::string_view name) {
    return name.find("loss") != std::string_view::npos || name.starts_with("binary_cross_entropy");
}

} // namespace

bool autocastsNarrow(const Node& node) {
    static const Names names = {"_convolution",
                                "addbmm",
                                "addmm",
                                "addmv",
                                "addr",
                                "baddbmm",
                                "bmm",
                                "conv1d",
                                "conv2d",
                                "conv3d",
                                "conv_transpose1d",
                                "conv_transpose2d",
                                "conv_transpose3d",
                                "convolution",
                                "einsum",
                                "gru_cell",
                                "linalg_vecdot",
                                "linear",
                                "lstm",
                                "lstm_cell",
                                "matmul",
                                "mm",
                                "mv",
                                "prelu",
                                "scaled_dot_product_attention"};
    return names.contains(node.baseName());
}

bool autocastsWide(const Node& node, bool onCuda) {
    static const Names namesOnCuda = {
        "cumprod", "cumsum",  "exp",         "expm1",     "group_norm", "layer_norm", "linalg_vector_norm",
        "log",     "log1p",   "log_softmax", "logsumexp", "pow",        "prod",       "reciprocal",
        "rsqrt",   "softmax", "softplus",    "sum"};
    return isLoss(node.baseName()) || (onCuda && namesOnCuda.contains(node.baseName()));
}

bool promotes(const Node& node) {
    static const Names names = {"add", "cat", "div", "maximum", "minimum", "mul", "stack", "sub", "where"};
    return names.contains(node.baseName());
}

bool suffersFromRounding(const Node& node) {
    static const Names names = {"_log_softmax", "_softmax", "cos",         "cumprod",
                                "cumsum",       "exp",      "expm1",       "linalg_vector_norm",
                                "log",          "log1p",    "log_softmax", "logsumexp",
                                "mean",         "norm",     "pow",         "prod",
                                "rsqrt",        "sin",      "softmax",     "square",
                                "std",          "sum",      "var",         "var_mean"};
    const bool squares = node.baseName() == "mul" && node.tensor("other") == node.firstTensor();
    return squares || isLoss(node.baseName()) || names.contains(node.baseName());
}

bool needsFloat32(const Node& node) {
    static const Names names = {"affine_grid_generator",
                                "avg_pool3d",
                                "cdist",
                                "complex",
                                "ctc_loss",
                                "grid_sampler",
                                "grid_sampler_2d",
                                "grid_sampler_3d",
                                "inverse",
                                "istft",
                                "logdet",
                                "multinomial",
                                "pdist",
                                "polar",
                                "quantile",
                                "stft",
                                "view_as_complex"};
    const std::string_view name = node.baseName();
    const bool factorises =
        name.starts_with("linalg_") && name != "linalg_vector_norm" && name != "linalg_vecdot";
    return factorises || names.contains(name) || name.starts_with("fft_") || name.starts_with("_fft_") ||
           name.starts_with("_upsample_") || name.find("fake_quant") != std::string_view::npos ||
           node.op == "aten.view.dtype" || !node.branches.empty();
}

} // namespace seamline

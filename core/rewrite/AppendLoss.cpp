#include "core/rewrite/AppendLoss.h"

#include "core/graph/Analysis.h"
#include "core/graph/Operators.h"

#include <algorithm>

namespace seamline {
namespace {

constexpr int64_t meanReduction = 1;

class LossBuilder {
public:
    explicit LossBuilder(Graph& graph) : m_graph(graph), m_call(count(graph.calls)) {
        const NodeId end = count(graph.nodes);
        const std::string path = unusedName("loss", graph.calls, &ModuleCall::path);
        graph.calls.push_back({.path = path, .className = "Loss", .parent = 0, .nodes = {end, end}});
        graph.calls.front().children.push_back(m_call);
    }

    /// It has the output's dimensions, without that of the classes if there is one.
    ValueId addTarget(DType dtype, ValueId output, int classes = none) {
        Sizes sizes = m_graph.type(output).sizes;
        std::vector<FormulaId> formulas = m_graph.values[output].sizeFormulas();
        if (classes != none) {
            sizes.erase(sizes.begin() + classes);
            formulas.erase(formulas.begin() + classes);
        }
        const bool isTaken = std::ranges::any_of(
            m_graph.inputs, [&](ValueId id) { return m_graph.values[id].name == "target"; });
        m_graph.inputs.push_back(count(m_graph.values));
        m_graph.values.push_back({.name = isTaken ? "loss_target" : "target",
                                  .type = TensorType::contiguous(dtype, sizes),
                                  .role = Role::Input,
                                  .formulas = formulas});
        return m_graph.inputs.back();
    }

    ValueId add(const std::string& name, std::string op, ValueId self, std::vector<Argument> arguments,
                TensorType result, std::vector<FormulaId> formulas = {}) {
        const std::string unique = unusedName(name, m_graph.nodes, &Node::name);
        arguments.insert(arguments.begin(), {"self", Argument::Tensor{self}});
        const ValueId output = count(m_graph.values);
        m_graph.values.push_back({.name = unique,
                                  .type = std::move(result),
                                  .producer = count(m_graph.nodes),
                                  .formulas = std::move(formulas)});
        m_graph.nodes.push_back({.name = unique,
                                 .op = std::move(op),
                                 .arguments = std::move(arguments),
                                 .outputs = {output},
                                 .call = m_call});
        m_graph.calls[m_call].nodes.end = m_graph.calls.front().nodes.end = count(m_graph.nodes);
        return output;
    }

    ValueId scalar(ValueId value) {
        return add("loss", "aten.reshape.default", value, {{"shape", Sizes()}},
                   {.dtype = m_graph.type(value).dtype});
    }

    /// Merges the first two dimensions.
    ValueId flattened(const std::string& name, ValueId value) {
        Sizes sizes = m_graph.type(value).sizes;
        std::vector<FormulaId> formulas = m_graph.values[value].sizeFormulas();
        const auto factor = [&](int dim) {
            return formulas[dim] == none ? Formula::constant(sizes[dim]) : m_graph.formulas[formulas[dim]];
        };
        m_graph.formulas.push_back(Formula::product({factor(0), factor(1)}));
        formulas[1] = count(m_graph.formulas) - 1;
        sizes[1] = checkedProduct(sizes[0], sizes[1]);
        formulas.erase(formulas.begin());
        sizes.erase(sizes.begin());
        return add(name, "aten.reshape.default", value, {{"shape", sizes, formulas}},
                   TensorType::contiguous(m_graph.type(value).dtype, sizes), formulas);
    }

    /// A 16-bit loss would round away most of what a step gains.
    ValueId widened(ValueId value) {
        const TensorType type = m_graph.type(value);
        if (bytesOf(type.dtype) >= 4)
            return value;
        return add("loss_float", "aten.to.dtype", value, {{"dtype", DType::Float32}},
                   TensorType::contiguous(DType::Float32, type.sizes), m_graph.values[value].sizeFormulas());
    }

    /// Position i is scored against label i + 1. Shifting the labels spares a copy of the logits.
    ValueId shifted(ValueId labels) {
        const TensorType type = m_graph.type(labels);
        return add("loss_shift", "aten.constant_pad_nd.default", labels,
                   {{"pad", Sizes{-1, 1}}, {"value", ignoredLabel}}, type,
                   m_graph.values[labels].sizeFormulas());
    }

    ValueId reduce(const std::string& op, ValueId prediction, ValueId target, int64_t reduction) {
        return add("loss", op, prediction, {{"target", Argument::Tensor{target}}, {"reduction", reduction}},
                   {.dtype = m_graph.type(prediction).dtype});
    }

private:
    template <typename Items, typename Name>
    static std::string unusedName(std::string name, const Items& items, Name projection) {
        while (std::ranges::find(items, name, projection) != items.end())
            name += "_";
        return name;
    }

    Graph& m_graph;
    CallId m_call;
};

void requireSuitable(const Graph& graph, Loss loss) {
    if (graph.outputs.empty() || !isDifferentiable(graph.type(graph.outputs.front()).dtype))
        throw badInput(
            "the model's first output is not a floating-point tensor, so there is nothing to train on.");
    const TensorType& output = graph.type(graph.outputs.front());
    const auto unsuitable = [&](std::string_view needs) {
        return badInput(
            "the loss '{}' needs {} as the model's first output, which is {}. Choose another loss.",
            choiceName(loss), needs, output.toString());
    };
    if (!output.isKnown())
        throw unsuitable("a tensor whose size does not depend on the data");
    if (loss == Loss::Output && !firstOutputIsScalar(graph))
        throw unsuitable("a single number");
    if (loss == Loss::CrossEntropy && output.rank() < 2)
        throw unsuitable("logits with a batch and a class dimension");
    if (loss == Loss::CausalLm && (output.rank() != 3 || output.size(1) < 2))
        throw unsuitable("logits of [batch, seq, vocabulary], with at least 2 positions,");
}

} // namespace

bool firstOutputIsScalar(const Graph& graph) {
    return !graph.outputs.empty() && graph.type(graph.outputs.front()).elements() == 1;
}

TrainingGraph appendLoss(Graph graph, Loss loss) {
    requireSuitable(graph, loss);
    LossBuilder builder(graph);
    ValueId output = graph.outputs.front();
    ValueId target = none;

    if (loss == Loss::Output) {
        output = builder.scalar(output);
    } else if (loss == Loss::Mse) {
        output = builder.widened(output);
        target = builder.addTarget(graph.type(output).dtype, output);
        output = builder.reduce("aten.mse_loss.default", output, target, meanReduction);
    } else {
        // Classes come last in [batch, seq, classes], and second in every other shape, as for images.
        const bool isSequence = graph.type(output).rank() == 3;
        target = builder.addTarget(DType::Int64, output, isSequence ? 2 : 1);
        ValueId labels = loss == Loss::CausalLm ? builder.shifted(target) : target;
        output = builder.widened(output);
        if (isSequence) {
            labels = builder.flattened("loss_labels", labels);
            output = builder.flattened("loss_logits", output);
        }
        output = builder.reduce("aten.cross_entropy_loss.default", output, labels, sumReduction);
    }
    graph.outputs = {output};
    analyse(graph);
    return {std::move(graph), loss, target};
}

} // namespace seamline

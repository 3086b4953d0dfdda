#include "cudnn_shim/graph.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <optional>

#include "cudnn_shim/backend_names.hpp"
#include "cudnn_shim/cudnn.hpp"

namespace haloconv::cudnn {
namespace {

using namespace backend;
using Integers = std::vector<std::int64_t>;

// A descriptor whose every attribute is either known to its reader or zero, which is how cuDNN turns features off.
class Reader {
 public:
  Reader(const Descriptor& descriptor, std::initializer_list<int> known) : attributes_(descriptor.attributes) {
    for (const auto& [attribute, value] : attributes_) {
      const bool is_zero = value.integers == Integers{0} || value.reals == std::vector{0.0};
      if (is_zero || std::ranges::count(known, attribute) > 0) continue;
      throw PassOn("it sets attribute " + std::to_string(attribute) + ", which we lack");
    }
  }

  bool has(int attribute) const { return attributes_.contains(attribute); }
  const Descriptor::Value& at(int attribute) const {
    require(has(attribute), "a descriptor was not filled in by the program");
    return attributes_.at(attribute);
  }
  std::int64_t integer(int attribute) const { return single(at(attribute).integers); }
  std::int64_t integer(int attribute, std::int64_t unset) const { return has(attribute) ? integer(attribute) : unset; }
  double real(int attribute, double unset) const { return has(attribute) ? single(at(attribute).reals) : unset; }
  const Descriptor& part(int attribute) const { return *single(at(attribute).parts); }

  template <std::size_t Most>
  std::array<std::int64_t, Most> list(int attribute, int count) const {
    const Integers& values = at(attribute).integers;
    require(std::ssize(values) == count, "the ranks do not agree");
    std::array<std::int64_t, Most> result{};
    std::ranges::copy(values, result.begin());
    return result;
  }

 private:
  template <class T>
  static const T& single(const std::vector<T>& values) {
    require(values.size() == 1, "an attribute has another type or length than usual");
    return values[0];
  }

  const std::map<int, Descriptor::Value>& attributes_;
};

struct Tensor {
  explicit Tensor(const Descriptor& descriptor) {
    const Reader tensor(descriptor, {kTensorAlignment, kTensorType, kTensorSizes, kTensorStrides, kTensorVector,
                                     kTensorVectorAxis, kTensorId, kTensorIsVirtual});
    require(tensor.integer(kTensorVector, 1) == 1, "a tensor's channels are vectorised");
    const auto axes = static_cast<int>(tensor.at(kTensorSizes).integers.size());
    require(axes >= 3 && axes <= 5, "a tensor has not 3, 4 or 5 axes");
    shape = {static_cast<int>(tensor.integer(kTensorType)), axes, tensor.list<5>(kTensorSizes, axes),
             tensor.list<5>(kTensorStrides, axes)};
    id = tensor.integer(kTensorId);
    is_virtual = tensor.integer(kTensorIsVirtual, 0) != 0;
  }

  Shape shape;
  std::int64_t id = 0;
  bool is_virtual = false;
};

struct Pointwise {
  explicit Pointwise(const Descriptor& descriptor)
      : operation(descriptor,
                  {kPointwiseOf, kPointwiseX, kPointwiseB, kPointwiseY, kPointwiseXScale, kPointwiseBScale}),
        function(operation.part(kPointwiseOf),
                 {kPointwiseMode, kPointwisePrecision, kPointwiseNan, kReluCeiling, kReluSlope, kSwishBeta}),
        x(operation.part(kPointwiseX)),
        y(operation.part(kPointwiseY)) {
    if (operation.has(kPointwiseB)) b.emplace(operation.part(kPointwiseB));
  }

  bool reads(const Tensor& tensor) const { return x.id == tensor.id || (b && b->id == tensor.id); }

  Reader operation, function;
  Tensor x, y;
  std::optional<Tensor> b;
};

// Follows the convolution's result through the operations after it, and folds each into the call.
class Matcher {
 public:
  explicit Matcher(const Descriptor& pack) : pack_(pack, {kPackIds, kPackPointers, kPackWorkspace}) {}

  Call match(const Descriptor& graph, bool tf32_allowed) {
    const Descriptor* convolution = nullptr;
    std::vector<Pointwise> steps;
    const Reader whole(graph, {kGraphHandle, kGraphOperations});
    for (const auto& operation : whole.at(kGraphOperations).parts) {
      const bool convolves = std::ranges::count(kPassNames, operation->kind, &PassNames::kind) > 0;
      require(convolves ? convolution == nullptr : operation->kind == kPointwiseOperation, kOtherGraph);
      if (convolves) convolution = operation.get();
      if (!convolves) steps.emplace_back(*operation);
    }
    require(convolution != nullptr, kOtherGraph);

    Tensor result = read_convolution(*convolution);
    require(steps.empty() || (layer_.pass == HALOCONV_FORWARD && call_.beta == 0), kOtherGraph);
    for (std::size_t done = 0; done < steps.size(); ++done) {
      const auto next = std::ranges::find_if(steps, [&](const Pointwise& step) { return step.reads(result); });
      require(result.is_virtual && next != steps.end() && !is_activated() && next->y.shape.sizes == result.shape.sizes,
              kOtherGraph);
      require_precise(result.shape.type);
      require_precise(next->function.integer(kPointwisePrecision));
      next->function.integer(kPointwiseMode) == kAdd ? add(*next, result) : activate(*next);
      result = next->y;
    }
    layer_.y = result.shape;
    call_.y = address_of(result);
    require(!z_ || z_ == layer_.y, "the added tensor does not lie as the output does");
    layer_.dtype = dtype_of(layer_, compute_type_, tf32_allowed);
    call_.workspace = pointer(pack_.integer(kPackWorkspace, 0));
    return call_;
  }

 private:
  static constexpr const char* kOtherGraph = "the graph is not a convolution with a bias and an activation";

  static void* pointer(std::int64_t address) { return std::bit_cast<void*>(address); }

  const void* address_of(const Tensor& tensor) const {
    const Integers &ids = pack_.at(kPackIds).integers, &addresses = pack_.at(kPackPointers).integers;
    const auto index = static_cast<std::size_t>(std::ranges::find(ids, tensor.id) - ids.begin());
    require(!tensor.is_virtual && index < std::min(ids.size(), addresses.size()) && addresses[index] != 0,
            "a tensor is not in the variant pack");
    return pointer(addresses[index]);
  }

  // Returns y.
  Tensor read_convolution(const Descriptor& descriptor) {
    const PassNames* names = std::ranges::find(kPassNames, descriptor.kind, &PassNames::kind);
    const auto& [x_name, w_name, y_name] = names->tensors;
    const Reader operation(descriptor, {names->alpha, names->beta, names->convolution, x_name, w_name, y_name});
    const Reader convolution(operation.part(names->convolution),
                             {kComputeType, kMode, kDilations, kFilterStrides, kPadEnd, kPad, kRank});
    const Tensor x(operation.part(x_name)), w(operation.part(w_name));
    const int rank = x.shape.axes - 2;
    require(w.shape.sizes[1] > 0, "the filter is empty");
    layer_ = {.pass = static_cast<haloconv_pass>(names - std::begin(kPassNames)),
              .x = x.shape,
              .w = w.shape,
              .pad = convolution.list<3>(kPad, rank),
              .pad_end = convolution.list<3>(kPadEnd, rank),
              .stride = convolution.list<3>(kFilterStrides, rank),
              .dilation = convolution.list<3>(kDilations, rank),
              .groups = x.shape.sizes[1] / w.shape.sizes[1],
              .flipped = convolution.integer(kMode) == cudnn::kConvolution};
    compute_type_ = convolution.integer(kComputeType);
    call_.x = address_of(x);
    call_.w = address_of(w);
    call_.alpha = operation.real(names->alpha, 1);
    call_.beta = operation.real(names->beta, 0);
    return Tensor(operation.part(y_name));
  }

  // A narrower type on the way would round, or quantise, where we do not.
  void require_precise(std::int64_t type) const {
    require(type == layer_.x.type || type == compute_type_, "a step has a type of its own");
  }

  bool is_activated() const {
    return layer_.fused_activation != HALOCONV_NO_ACTIVATION ||
           layer_.activation != kernels::elementwise::Activation::none;
  }

  void add(const Pointwise& step, const Tensor& result) {
    require(step.b.has_value(), kOtherGraph);
    const bool result_is_x = step.x.id == result.id;
    const Tensor& other = result_is_x ? *step.b : step.x;
    const double own_scale = step.operation.real(result_is_x ? kPointwiseXScale : kPointwiseBScale, 1),
                 other_scale = step.operation.real(result_is_x ? kPointwiseBScale : kPointwiseXScale, 1);
    require(own_scale == 1 || !layer_.bias, "the bias is scaled");
    call_.alpha *= own_scale;
    call_.beta *= own_scale;
    Shape y = result.shape;
    y.type = layer_.x.type;
    if (!layer_.bias && other_scale == 1 && is_bias_of(other.shape, y)) {
      layer_.bias = true;
      call_.bias = address_of(other);
    } else {
      require(!z_, "more than a bias and one tensor are added");
      z_ = other.shape;
      call_.z = address_of(other);
      call_.beta = other_scale;
    }
  }

  void activate(const Pointwise& step) {
    require(!step.b && step.operation.real(kPointwiseXScale, 1) == 1, kOtherGraph);
    const Reader& function = step.function;
    switch (function.integer(kPointwiseMode)) {
      case kReluMode: return rectify(function);
      case kGelu: layer_.fused_activation = HALOCONV_GELU; return;
      case kGeluTanh: layer_.fused_activation = HALOCONV_GELU_TANH; return;
      case kSwish:
        require(function.real(kSwishBeta, 1) == 1, "the swish has a beta");
        layer_.fused_activation = HALOCONV_SILU;
        return;
      default: throw PassOn("we lack this pointwise mode");
    }
  }

  void rectify(const Reader& function) {
    // Front ends write "no ceiling" as the largest value of the type.
    constexpr double kNoCeiling = std::numeric_limits<float>::max();
    require(function.real(kReluCeiling, kNoCeiling) >= kNoCeiling, "the ReLU is clipped");
    layer_.slope = function.real(kReluSlope, 0);
    require(std::isfinite(layer_.slope), "the ReLU's slope is not finite");
    if (function.integer(kPointwiseNan, kPropagateNan) == kPropagateNan) {
      layer_.fused_activation = layer_.slope != 0 ? HALOCONV_LEAKY_RELU : HALOCONV_RELU;
    } else {
      require(layer_.slope == 0, "the leaky ReLU drops NaN");
      layer_.activation = kernels::elementwise::Activation::relu_zeroing_nan;
    }
  }

  Reader pack_;
  Call call_;
  Layer& layer_ = call_.layer;
  std::int64_t compute_type_ = kFloat;
  std::optional<Shape> z_;
};

}  // namespace

Call call_of(const Descriptor& plan, const Descriptor& pack) {
  require(plan.graph != nullptr, "the plan was not built from a graph in this process");
  // A program forbids TF32 by choosing an engine that does not use tensor cores.
  return Matcher(pack).match(*plan.graph, plan.uses_tensor_cores);
}

}  // namespace haloconv::cudnn

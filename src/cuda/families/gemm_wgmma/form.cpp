#include "cuda/families/gemm_wgmma/form.hpp"

#include <algorithm>
#include <span>
#include <utility>

#include "cuda/families/implicit/products.hpp"

namespace haloconv::cuda::gemm_wgmma {
namespace {

using core::Convolution;
using core::Index;
using core::Pass;
using kernels::gemm_wgmma::Vectors;
using kernels::implicit::Digit;
using kernels::implicit::Matrix;
using kernels::implicit::Numbers;
using kernels::implicit::Product;

// How a number's digits lie in one of its matrices.
struct Run {
  Index length = 1;   // So many numbers are adjacent, and alike in whether they exist.
  Index strides = 0;  // Those of the other digits, or-ed together.
};

Run run_of(std::span<const Digit> digits, int which) {
  Run run;
  bool is_open = true;
  for (const Digit& digit : digits) {
    if (digit.radix.value == 1) continue;
    is_open = is_open && digit.strides[which] == run.length && digit.fields[which].guard == 0;
    if (is_open) run.length *= digit.radix.value;
    if (!is_open) run.strides |= digit.strides[which];
  }
  return run;
}

// The widest aligned vector `along` one number of the image (0) or of the output (1). It divides `most`.
int vector_of(const Numbers& along, const Numbers& across, int which, const Matrix& matrix, Index most) {
  const Run run = run_of(along.digits, which);
  Index misfit = most | run.length | run.strides | matrix.origin | matrix.group_stride;
  for (const Digit& digit : across.digits) misfit |= digit.radix.value > 1 ? digit.strides[which] : 0;
  return static_cast<int>(misfit & -misfit);
}

Vectors vectors_of(const Products& products, Index most_loaded, Index most_stored) {
  Vectors v{4, 8, 4, 8};
  for (Product p : products) {
    if (p.groups.value == 1) p.image.group_stride = p.output.group_stride = 0;
    v.store_rows = std::min(v.store_rows, vector_of(p.rows, p.columns, 1, p.output, most_stored | p.partial_elements));
    v.store_columns =
        std::min(v.store_columns, vector_of(p.columns, p.rows, 1, p.output, most_stored | p.partial_elements));
    if (p.terms.count == 0) continue;
    v.load_rows = std::min(v.load_rows, vector_of(p.rows, p.terms, 0, p.image, most_loaded));
    v.load_terms = std::min(v.load_terms, vector_of(p.terms, p.rows, 0, p.image, most_loaded));
  }
  if (v.load_terms > 1) v.load_rows = 1;
  if (v.store_columns > 1) v.store_rows = 1;
  return v;
}

// The kernel keeps the offsets of terms, and those in the other matrix and in the output, in 32 bits.
bool has_narrow_offsets(const Convolution& c, const Products& products) {
  const auto terms_fit = [](const Product& p) {
    double reach = 0;
    for (const Digit& digit : p.terms.digits)
      reach += (digit.radix.value - 1.0) * static_cast<double>(digit.strides[0]);
    return reach < 0x1p32 && p.terms.count <= 1 << 30;
  };
  return std::max({c.x.span(), c.w.span(), c.y.span()}) <= Index{1} << 32 && std::ranges::all_of(products, terms_fit);
}

bool swap_operands(Convolution& c) {
  if (c.pass != Pass::weight_gradient || !implicit::is_pointwise(c) || c.groups > 1) return false;
  std::swap(c.x, c.y);
  std::swap(c.w.sizes[0], c.w.sizes[1]);
  std::swap(c.w.strides[0], c.w.strides[1]);
  return true;
}

// Only along the outermost axis does a shift that leaves the image also leave the plane, where TMA gives zeros.
int shiftable_axis(const Convolution& c) {
  constexpr Index kMostChannels = 128;
  if (c.pass != Pass::weight_gradient || c.k_per_group() % 8 != 0 || c.k_per_group() > kMostChannels) return -1;
  for (int a = 0; a < 3; ++a) {
    if (c.y.sizes[2 + a] > 1) return c.filter()[a] > 1 && c.stride[a] == 1 ? a : -1;
  }
  return -1;
}

// A filter is one plane, and y has one for each sample.
std::optional<InPlace> in_place_of(const Form& form, int shifted_axis) {
  constexpr Index kLongestShift = 1 << 28;
  const Convolution& c = form.convolution;
  if (c.pass == Pass::data_gradient || c.dtype == core::DType::f32 || c.align < 16) return std::nullopt;
  const bool is_y = c.pass == Pass::weight_gradient;
  const Run run = run_of(std::span(form.whole[0].terms.digits).first(is_y ? 3 : 4), 1);
  const Index bytes = core::size_of(c.dtype), planes = is_y ? c.batch() : 1;
  const Index channel_stride = is_y ? c.y.strides[1] : c.w.strides[0],
              plane_stride = planes > 1 ? c.y.strides[0] : channel_stride;
  const Index tap_shift = shifted_axis < 0 ? 0 : c.dilation[shifted_axis] * c.y.strides[2 + shifted_axis];
  const Index first_shift = shifted_axis < 0 ? 0 : c.pad[shifted_axis] * c.y.strides[2 + shifted_axis];
  const Index extent = is_y ? core::product(c.y.spatial()) : run.length;
  const bool is_dense = run.length * planes == form.whole[0].terms.count &&
                        (shifted_axis < 0 || run.length / c.x.sizes[2 + shifted_axis] == c.y.strides[2 + shifted_axis]);
  if (!is_dense || channel_stride == 0 || plane_stride == 0 ||
      (channel_stride | plane_stride | tap_shift | first_shift) * bytes % 16 != 0 ||
      std::abs(first_shift) > kLongestShift ||
      (shifted_axis >= 0 && tap_shift * c.filter()[shifted_axis] > kLongestShift)) {
    return std::nullopt;
  }
  return InPlace{
      {.buffer = form.knobs.swapped ? Buffer::image : Buffer::other,
       .element_bytes = static_cast<int>(bytes),
       .sizes = {extent, c.w.sizes[0], planes, 1, 1},
       .stride_bytes = {channel_stride * bytes, plane_stride * bytes, plane_stride * bytes, plane_stride * bytes},
       .box = {static_cast<int>(128 / bytes), 1, 1, 1, 1},
       .swizzle_bytes = 128,
       .rounds_to_tf32 = c.dtype == core::DType::tf32},
      {.terms = static_cast<int>(run.length),
       .first_shift = static_cast<int>(first_shift),
       .tap_shift = static_cast<int>(tap_shift)}};
}

}  // namespace

std::optional<Form> form_of(const Convolution& convolution, const FormKnobs& knobs) {
  Form form{knobs, convolution};
  Convolution& c = form.convolution;
  if (knobs.swapped && !swap_operands(c)) return std::nullopt;
  const int axis = knobs.shifts ? shiftable_axis(c) : -1;
  if (knobs.shifts && (axis < 0 || !knobs.in_place)) return std::nullopt;
  form.whole = implicit::products_of(c, axis);
  if (form.whole.empty() || !has_narrow_offsets(c, form.whole)) return std::nullopt;
  if (knobs.in_place) form.in_place = in_place_of(form, axis);
  if (knobs.in_place && !form.in_place) return std::nullopt;
  form.partial = implicit::partial_products_of(c, axis);
  const Index most = std::max<Index>(std::min(c.align, 16) / core::size_of(c.dtype), 1);
  form.whole_vectors = vectors_of(form.whole, most, most);
  form.partial_vectors = vectors_of(form.partial, most, 4);
  return form;
}

}  // namespace haloconv::cuda::gemm_wgmma

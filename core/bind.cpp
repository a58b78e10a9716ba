// The module: its vocabulary and its free functions.
#include "bind.h"

#include <cmath>

#include "job.h"
#include "jpeg.h"
#include "platform.h"

namespace stoker {
namespace {

// The start of the structure in Arrow's C data interface.
struct ArrowArray {
  int64_t length, null_count, offset, buffer_count, child_count;
  const void** buffers;
  ArrowArray** children;
};

// A view of the four bytes a pixel that Pillow exports, which saves packing the whole picture.
auto arrow_pixels(nb::capsule capsule, size_t height, size_t width) {
  const auto* pixels = static_cast<const ArrowArray*>(capsule.data("arrow_array"));
  const ArrowArray* bytes = pixels->child_count == 1 ? pixels->children[0] : nullptr;
  require(bytes && !pixels->offset && !bytes->offset && bytes->buffer_count == 2 &&
              bytes->buffers[1] && static_cast<size_t>(bytes->length) == 4 * height * width,
          "the array is not four bytes a pixel");
  return nb::ndarray<nb::numpy, const uint8_t>(bytes->buffers[1], {height, width, 4}, capsule);
}

template <const char* (*kAsk)()>
std::optional<std::string> text_or_none() {
  if (const char* text = kAsk()) return text;
  return std::nullopt;
}

void bind_vocabulary(nb::module_& m) {
  nb::enum_<Opcode>(m, "Opcode")
      .value("WINDOW", Opcode::kWindow)
      .value("FLIP", Opcode::kFlip)
      .value("NEAREST", Opcode::kNearest)
      .value("RESAMPLE", Opcode::kResample)
      .value("GREY", Opcode::kGrey)
      .value("TRANSPOSE", Opcode::kTranspose)
      .value("ADJUST", Opcode::kAdjust)
      .value("WARP", Opcode::kWarp)
      .value("FILL", Opcode::kFill)
      .value("PAINT", Opcode::kPaint)
      .value("MOMENTS", Opcode::kMoments)
      .value("LOOK_UP", Opcode::kLookUp)
      .value("BLEND", Opcode::kBlend)
      .value("BLUR", Opcode::kBlur)
      .value("PERMUTE", Opcode::kPermute);
  nb::enum_<Adjustment>(m, "Adjustment", nb::is_arithmetic())
      .value("NONE", Adjustment::kNone)
      .value("BRIGHTNESS", Adjustment::kBrightness)
      .value("CONTRAST", Adjustment::kContrast)
      .value("SATURATION", Adjustment::kSaturation)
      .value("HUE", Adjustment::kHue)
      .value("SHARPNESS", Adjustment::kSharpness)
      .value("INVERT", Adjustment::kInvert)
      .value("POSTERIZE", Adjustment::kPosterize)
      .value("SOLARIZE", Adjustment::kSolarize)
      .value("AUTOCONTRAST", Adjustment::kAutocontrast)
      .value("EQUALIZE", Adjustment::kEqualize);
  nb::enum_<Border>(m, "Border", nb::is_arithmetic())
      .value("CONSTANT", Border::kConstant)
      .value("EDGE", Border::kEdge)
      .value("REFLECT", Border::kReflect)
      .value("SYMMETRIC", Border::kSymmetric);
  nb::enum_<Filter>(m, "Filter", nb::is_arithmetic())
      .value("BOX", Filter::kBox)
      .value("BILINEAR", Filter::kBilinear)
      .value("HAMMING", Filter::kHamming)
      .value("BICUBIC", Filter::kBicubic)
      .value("LANCZOS", Filter::kLanczos)
      .value("MKS2013", Filter::kMks2013)
      .value("MKS2021", Filter::kMks2021);
  nb::enum_<Hint>(m, "Hint", nb::is_arithmetic())
      .value("MAY_BE_TURNED", kMayBeTurned)
      .value("IS_GREY", kIsGrey)
      .value("IS_PNG", kIsPng)
      .value("HAS_PALETTE", kHasPalette)
      .value("HAS_ALPHA", kHasAlpha)
      .value("IS_DEEP", kIsDeep);
  nb::enum_<Status>(m, "Status", nb::is_arithmetic())
      .value("LEFT_OUT", Status::kLeftOut)
      .value("READY", Status::kReady)
      .value("FOREIGN", Status::kForeign)
      .value("DONE", Status::kDone);
}

void bind_output(nb::module_& m) {
  nb::class_<Output>(m, "Output")
      .def_static(
          "of_bytes",
          [](int channels, bool interleaved, Array<const uint8_t> table) {
            return Output(channels, interleaved, {table.data(), table.size()});
          },
          "channels"_a, "interleaved"_a, "table"_a)
      .def_static(
          "of_integers", [](int size) { return Output(size); }, "size"_a)
      .def_static(
          "of_floats",
          [](bool interleaved, Array<const float> table, Array<const double, 2> formulas) {
            require(formulas.shape(1) == 3, "a formula is a scale, a shift and a divisor");
            std::vector<Formula> rows;
            for (size_t c = 0; c < formulas.shape(0); ++c) {
              rows.push_back({formulas(c, 0), formulas(c, 1), formulas(c, 2)});
            }
            return Output(interleaved, {table.data(), table.size()}, rows);
          },
          "interleaved"_a, "table"_a, "formulas"_a);
}

void bind_draws(nb::module_& m) {
  m.def(
      "twister",
      [](Array<const uint32_t> seeds, Array<uint32_t, 2> words) {
        require(words.shape(0) == seeds.size(), "each seed needs a row");
        kernels().twister(seeds.data(), seeds.size(), words.shape(1), words.data());
      },
      "seeds"_a, "words"_a.noconvert());
  // NumPy has no fused multiply-add, and one made of doubles would round twice.
  m.def(
      "multiply_add",
      [](Array<float, 2> values, Array<const float> factors, Array<const float> terms) {
        const size_t rows = values.shape(0), width = values.shape(1);
        require(factors.size() == rows && terms.size() == rows, "each row needs its operands");
        for (size_t i = 0; i < rows; ++i) {
          for (float& value : std::span(values.data() + i * width, width)) {
            value = std::fma(value, factors(i), terms(i));
          }
        }
      },
      "values"_a.noconvert(), "factors"_a, "terms"_a);
}

}  // namespace
}  // namespace stoker

NB_MODULE(_core, m) {
  // Objects that are alive at exit, in a daemon thread or a traceback, are not leaks.
  nb::set_leak_warnings(false);
  stoker::bind_vocabulary(m);
  stoker::bind_output(m);
  stoker::bind_store(m);
  stoker::bind_job(m);
  stoker::bind_pool(m);
  stoker::bind_sample(m);
  stoker::bind_draws(m);
  stoker::bind_seeding(m);
  stoker::bind_hooks(m);
  stoker::bind_lists(m);
  m.def("jpeg_library", stoker::text_or_none<stoker::jpeg_library>);
  m.def("png_library", stoker::text_or_none<stoker::png::library>);
  m.def("platform_gaps", stoker::platform::gaps);
  m.def("arrow_pixels", stoker::arrow_pixels, "capsule"_a, "height"_a, "width"_a);
  m.def("available_kernels", stoker::available_kernels);
  m.def("kernels_in_use", [] { return stoker::kernels().name; });
  m.def("use_kernels", stoker::use_kernels, "name"_a);
}

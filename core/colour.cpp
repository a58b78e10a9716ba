// Primitives that change colours.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <stdexcept>

#include "kernels.h"
#include "primitive.h"

namespace stoker {
namespace {

using Table = std::array<uint8_t, kLevels>;

constexpr Table kIdentity = [] {
  Table table{};
  for (int level = 0; level < kLevels; ++level) table[level] = level;
  return table;
}();

struct Request {
  explicit Request(const Instruction& step)
      : kind(static_cast<Adjustment>(step.integer(0))),
        amount(step.arguments[1]),
        on_tensor(step.integer(2)),
        fused(step.integer(3)) {}

  Blend pillows_blend() const { return fused ? Blend::kPillowFused : Blend::kPillow; }

  bool looks_at_all_pixels() const {
    return kind == Adjustment::kContrast || kind == Adjustment::kSharpness ||
           kind == Adjustment::kAutocontrast || kind == Adjustment::kEqualize;
  }

  Adjustment kind;
  double amount;
  bool on_tensor, fused;
};

template <typename Function>
Table tabulate(Function function) {
  Table table;
  for (int level = 0; level < kLevels; ++level) {
    table[level] = std::clamp(static_cast<int>(function(level)), 0, kLevels - 1);
  }
  return table;
}

// Tables are only composed here. However many follow each other, settled() makes one pass.
template <typename TableOf>
Image through(Image image, Scratch& scratch, TableOf table_of_channel) {
  uint8_t* composed = scratch.take<uint8_t>(kMaxChannels * kLevels);
  for (int c = 0; c < image.channels; ++c) {
    const Table table = table_of_channel(c);
    const uint8_t* before =
        image.pending_tables ? image.pending_tables + c * kLevels : kIdentity.data();
    kernels().look_up(before, kLevels, table.data(), composed + c * kLevels);
  }
  image.pending_tables = composed;
  return image;
}

template <typename Function>
Image mapped(const Image& image, Scratch& scratch, Function function) {
  return through(image, scratch, [table = tabulate(function)](int) { return table; });
}

Summary summary_of(const Image& image, int channel) {
  Summary summary;
  for (int y = 0; y < image.height(); ++y) {
    kernels().summarise(image.row(channel, y), image.width(), summary);
  }
  return summary;
}

Image grey_of(const Image& image, bool on_tensor, Scratch& scratch) {
  if (image.channels == 1) return image;
  const Image from = planar(image, scratch), grey = scratch.image(1, image.area);
  for (int y = 0; y < grey.height(); ++y) {
    kernels().luma(from.row(0, y), from.plane_stride, grey.width(), on_tensor, grey.row(0, y));
  }
  return grey;
}

Image blended(const Image& image, const Image& base, double factor, Blend form, Scratch& scratch) {
  const Image to = scratch.image(image.channels, image.area);
  for (int c = 0; c < to.channels; ++c) {
    for (int y = 0; y < to.height(); ++y) {
      kernels().blend(image.row(c, y), base.row(c, y), to.width(), factor, form, to.row(c, y));
    }
  }
  return to;
}

// Pillow's blend with a plain base.
Table blend_table(int base, float factor, bool fused) {
  if (fused) return tabulate([=](int level) { return std::fmaf(factor, level - base, base); });
  return tabulate([=](int level) { return base + factor * (level - base); });
}

Image contrast(const Request& request, const Image& image, Scratch& scratch) {
  const double sum = summary_of(grey_of(image, request.on_tensor, scratch), 0).sum;
  const double count = static_cast<double>(image.height()) * image.width();
  const float own = request.amount, other = 1 - request.amount;
  if (request.on_tensor) {
    const float mean = static_cast<float>(sum) / static_cast<float>(count);
    const Table table = tabulate([=](int level) { return std::fma(mean, other, level * own); });
    // torch rounds twice in a few pixels at the end of a thread's share. That seldom shows.
    if (table != tabulate([=](int level) { return mean * other + level * own; })) {
      throw std::range_error("the result depends on where a pixel lies in memory");
    }
    return through(image, scratch, [&](int) { return table; });
  }
  const Table table = blend_table(sum / count + 0.5, own, request.fused);
  return through(image, scratch, [&](int) { return table; });
}

Image saturation(const Request& request, const Image& image, Scratch& scratch) {
  const Image grey = grey_of(image, request.on_tensor, scratch).repeated(image.channels);
  const Blend form = request.on_tensor ? Blend::kWeighted : request.pillows_blend();
  return blended(image, grey, request.amount, form, scratch);
}

Image hue(const Request& request, const Image& image, Scratch& scratch) {
  const Image to = scratch.image(image.channels, image.area);
  for (int y = 0; y < to.height(); ++y) {
    kernels().shift_hue(image.row(0, y), image.plane_stride, to.width(), request.amount,
                        request.on_tensor, to.row(0, y), to.plane_stride);
  }
  return to;
}

Image sharpness(const Request& request, const Image& image, Scratch& scratch) {
  const Image soft = copy_of(image, scratch);
  for (int c = 0; c < soft.channels; ++c) {
    for (int y = 1; y < soft.height() - 1; ++y) {
      kernels().smooth(image.row(c, y) + 1, image.row_stride, soft.width() - 2, soft.row(c, y) + 1);
    }
  }
  const Blend form = request.on_tensor ? Blend::kTowardsBase : request.pillows_blend();
  return blended(image, soft, request.amount, form, scratch);
}

Table autocontrast_table(const Summary& summary, bool on_tensor) {
  const int lowest = summary.lowest, range = summary.highest - lowest;
  if (range <= 0) return kIdentity;
  if (on_tensor) {
    const float step = range * static_cast<float>(1.0 / 255);
    return tabulate([=](int level) { return (level - lowest) / step; });
  }
  const double scale = 255.0 / range;
  return tabulate([=](int level) { return level * scale + -lowest * scale; });
}

Table equalize_table(const Image& image, int channel) {
  Histogram counts = histogram_of(image, channel);
  const int64_t brightest = *std::find_if(counts.rbegin(), counts.rend(), std::identity());
  const int64_t step = (static_cast<int64_t>(image.height()) * image.width() - brightest) / 255;
  if (step == 0) return kIdentity;
  std::exclusive_scan(counts.begin(), counts.end(), counts.begin(), step / 2);
  return tabulate(
      [&](int level) { return std::min(static_cast<double>(counts[level]) / step, 255.0); });
}

Image adjusted(const Request& request, const Image& image, Scratch& scratch) {
  const float amount = request.amount;
  const auto pixels = [&] { return planar(settled(image, scratch), scratch); };
  switch (request.kind) {
    case Adjustment::kNone:
      return image;
    case Adjustment::kBrightness:
      return mapped(image, scratch, [=](int level) { return level * amount; });
    case Adjustment::kInvert:
      return mapped(image, scratch, [](int level) { return 255 - level; });
    case Adjustment::kPosterize:
      return mapped(image, scratch, [mask = 0xff00 >> static_cast<int>(amount)](int level) {
        return level & mask;
      });
    case Adjustment::kSolarize:
      return mapped(image, scratch, [=](int level) {
        return level < (request.on_tensor ? amount : request.amount) ? level : 255 - level;
      });
    case Adjustment::kContrast:
      return contrast(request, pixels(), scratch);
    case Adjustment::kSaturation:
      return image.channels == 1 ? image : saturation(request, pixels(), scratch);
    case Adjustment::kHue:
      return image.channels == 1 ? image : hue(request, pixels(), scratch);
    case Adjustment::kSharpness:
      return sharpness(request, pixels(), scratch);
    case Adjustment::kAutocontrast:
    case Adjustment::kEqualize:
      break;
  }
  const Image from = pixels();
  return through(from, scratch, [&](int c) {
    return request.kind == Adjustment::kEqualize
               ? equalize_table(from, c)
               : autocontrast_table(summary_of(from, c), request.on_tensor);
  });
}

Rect adjust_needs(const Instruction& step, Size input, Rect wanted) {
  return Request(step).looks_at_all_pixels() ? Rect::of(input) : wanted;
}

Image run_adjust(const Instruction& step, Size, const Image& image, Rect wanted, Scratch& scratch) {
  return adjusted(Request(step), image, scratch).part(wanted);
}

Image run_grey(const Instruction& step, Size, const Image& image, Rect, Scratch& scratch) {
  return grey_of(image, step.integer(1), scratch).repeated(step.integer(0) == 3 ? 3 : 1);
}

Image run_look_up(const Instruction& step, Size, const Image& image, Rect, Scratch& scratch) {
  if (std::ssize(step.table) != image.channels * kLevels) throw std::length_error("a wrong table");
  return through(image, scratch, [&](int c) {
    Table table;
    std::memcpy(table.data(), &step.table[c * kLevels], kLevels);
    return table;
  });
}

Image run_blend(const Instruction& step, Size input, const Image& image, Rect wanted,
                Scratch& scratch) {
  const float factor = step.arguments[0];
  const bool fused = step.integer(1);
  if (!step.other) {
    return through(image, scratch,
                   [&](int c) { return blend_table(step.integer(2 + c), factor, fused); });
  }
  const Image& base = *step.other;
  if (base.channels != image.channels || Size{base.height(), base.width()} != input) {
    throw std::length_error("the images do not match");
  }
  return blended(planar(settled(image, scratch), scratch), planar(base.part(wanted), scratch),
                 factor, fused ? Blend::kPillowFused : Blend::kPillow, scratch);
}

constexpr int kMomentBytes = 3 * sizeof(uint64_t);

Image run_moments(const Instruction&, Size input, const Image& image, Rect wanted,
                  Scratch& scratch) {
  const Image from = planar(image, scratch);
  const Image to = scratch.image(image.channels, Rect::of({1, kMomentBytes}));
  for (int c = 0; c < to.channels; ++c) {
    const Summary summary = summary_of(from, c);
    const uint64_t moments[] = {uint64_t{1} * input.height * input.width, summary.sum,
                                summary.squares};
    std::memcpy(to.row(c, 0), moments, kMomentBytes);
  }
  return to.part(wanted);
}

}  // namespace

const Primitive kGrey{same_size, same_part, run_grey};
const Primitive kAdjust{same_size, adjust_needs, run_adjust, /*takes_pending_tables=*/true};
const Primitive kLookUp{same_size, same_part, run_look_up, /*takes_pending_tables=*/true};
const Primitive kBlend{same_size, same_part, run_blend, /*takes_pending_tables=*/true};
const Primitive kMoments{[](const Instruction&, Size) { return Size{1, kMomentBytes}; },
                         whole_input, run_moments};

}  // namespace stoker

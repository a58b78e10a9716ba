#include "kernel_calls.h"

#include <cmath>
#include <stdexcept>

#include "kernels.h"
#include "output.h"
#include "program.h"

namespace stoker::digests {
namespace {

using Cases = std::vector<KernelCase>;

uint8_t* random_bytes(size_t count, Rng& rng, Scratch& scratch) {
  uint8_t* bytes = scratch.take<uint8_t>(count);
  for (size_t i = 0; i < count; ++i) bytes[i] = rng.word();
  return bytes;
}

// Three planes with a margin all round.
Image noise(Size size, Rng& rng, Scratch& scratch) {
  constexpr int kMargin = 2;
  const Image all =
      scratch.image(3, {{-kMargin, size.height + kMargin}, {-kMargin, size.width + kMargin}});
  for (ptrdiff_t i = 0; i < 3 * all.plane_stride; ++i) all.data[i] = rng.word();
  return all.part(Rect::of(size));
}

// Rows without gaps. They are written from the last up, so a kernel that overruns spoils one.
Image tight(int channels, Size size, Scratch& scratch) {
  const ptrdiff_t plane = ptrdiff_t{size.height} * size.width;
  return {scratch.take<uint8_t>(channels * plane), channels, Rect::of(size), plane, size.width};
}

template <typename Write>
KernelCall each_row(const Image& to, Write write) {
  return [=] {
    for (int y = to.height(); y-- > 0;) write(y, to.row(0, y));
    return to;
  };
}

// write(row of input, input, an amount from 0 to 1, row of output, its plane stride) makes a row.
template <typename Write>
KernelCase on_planes(const std::string& name, int channels, Write write) {
  return {name, [=](Size size, Rng& rng, Scratch& scratch) {
            const Image from = noise(size, rng, scratch), to = tight(channels, size, scratch);
            const double amount = rng.real(0, 1);
            return each_row(to, [=](int y, uint8_t* row) {
              write(from.row(0, y), from, amount, row, to.plane_stride);
            });
          }};
}

void add_layouts(Cases& cases) {
  for (int pixel : {3, 4}) {
    cases.push_back(
        {pixel == 3 ? "split_rgb" : "split_rgbx", [=](Size size, Rng& rng, Scratch& scratch) {
           const uint8_t* from = random_bytes(pixel * size.height * size.width, rng, scratch);
           const Image to = tight(3, size, scratch);
           const auto split = pixel == 3 ? kernels().split_rgb : kernels().split_rgbx;
           return each_row(to, [=](int y, uint8_t* row) {
             split(from + y * pixel * size.width, size.width, row, to.plane_stride);
           });
         }});
  }
  cases.push_back({"join_rgb", [](Size size, Rng& rng, Scratch& scratch) {
                     const Image from = noise(size, rng, scratch);
                     return each_row(tight(1, {size.height, 3 * size.width}, scratch),
                                     [=](int y, uint8_t* row) {
                                       kernels().join_rgb(from.row(0, y), from.plane_stride,
                                                          size.width, row);
                                     });
                   }});
  cases.push_back(on_planes("mirror", 1, [](auto* in, const Image& from, double, auto* out, auto) {
    kernels().mirror(in + from.width() - 1, from.width(), out);
  }));
}

KernelCall copy_until(Size size, Rng& rng, Scratch& scratch) {
  const size_t count = size.height * size.width;
  const uint8_t* from = random_bytes(count, rng, scratch);
  const Image to = tight(1, size, scratch);
  return [=] {
    for (size_t at = 0; at < count;) {
      const size_t copied = kernels().copy_until(from + at, count - at, 0xff, to.data + at);
      at += copied;
      if (at < count) to.data[at++] = copied;
    }
    return to;
  };
}

// A pair of blocks like a photo's, or with only low frequencies.
void fill_pair(jpeg::BlockPair& pair, bool is_smooth, Rng& rng) {
  pair = {};
  for (int second : {0, jpeg::BlockPair::kSecond}) {
    for (int place = 0; place < (is_smooth ? 10 : jpeg::kBlockSize); ++place) {
      const int most = 100 / (place + 1);
      pair.values[jpeg::kZigzag[place] + second] = rng.integer(-most, most);
    }
  }
}

void add_inverse_dcts(Cases& cases) {
  for (bool is_smooth : {false, true}) {
    cases.push_back({is_smooth ? "inverse_dct, low frequencies" : "inverse_dct",
                     [=](Size size, Rng& rng, Scratch& scratch) {
                       const int rows = (size.height + 7) / 8, count = (size.width + 15) / 16;
                       auto* pairs = scratch.take<jpeg::BlockPair>(rows * count);
                       for (int i = 0; i < rows * count; ++i) fill_pair(pairs[i], is_smooth, rng);
                       const jpeg::BlockPair steps = random_steps(6, rng);
                       const Image to = tight(1, {8 * rows, 16 * count}, scratch);
                       return [=] {
                         for (int r = rows; r-- > 0;) {
                           if (!kernels().inverse_dct(pairs + r * count, count, steps,
                                                      to.row(0, 8 * r), to.row_stride)) {
                             throw std::logic_error("the inverse DCT refused ordinary blocks");
                           }
                         }
                         return to;
                       };
                     }});
  }
}

KernelCall double_width(Size size, Rng& rng, Scratch& scratch) {
  const Image from = noise(size, rng, scratch), to = scratch.image(1, Rect::of(size));
  return each_row(to, [=](int y, uint8_t* row) {
    kernels().double_width(from.row(0, y), from.row(1, y), (size.width + 1) / 2, y % 2 ? 8 : 4,
                           y % 2 ? 7 : 8, row);
  });
}

KernelCall ycc_to_rgb(Size size, Rng& rng, Scratch& scratch) {
  const Image from = noise(size, rng, scratch), to = scratch.image(3, Rect::of(size));
  return each_row(to, [=](int y, uint8_t* row) {
    kernels().ycc_to_rgb(from.row(0, y), from.row(1, y), from.row(2, y), size.width, row,
                         to.row(1, y), to.row(2, y));
  });
}

KernelCall look_up(Size size, Rng& rng, Scratch& scratch) {
  const Image from = noise(size, rng, scratch);
  const uint8_t* table = random_bytes(kLevels, rng, scratch);
  return each_row(scratch.image(1, Rect::of(size)), [=](int y, uint8_t* row) {
    kernels().look_up(from.row(0, y), size.width, table, row);
  });
}

void add_unfiltering(Cases& cases) {
  for (int pixel : {1, 2, 3, 4}) {
    cases.push_back(
        {"unfilter, " + std::to_string(8 * pixel) + " bits",
         [=](Size size, Rng& rng, Scratch& scratch) {
           const int count = pixel * size.width, stride = count + 2 * Band::kMargin;
           const int rows = size.height + Band::kRows;
           uint8_t* from = random_bytes(rows * (count + 1) + Band::kMargin, rng, scratch);
           for (int y = 0; y < rows; ++y) from[y * (count + 1)] %= kRowFilters;
           uint8_t* above = scratch.take<uint8_t>((1 + rows) * stride) + Band::kMargin;
           std::fill_n(above, count, 0);
           const Image to{above + stride, 1, Rect::of({size.height, count}), 0, stride};
           return [=] {
             for (int y = 0; y < size.height; y += Band::kRows) {
               kernels().unfilter({from + y * (count + 1), count + 1, to.row(0, y), stride,
                                   std::min(Band::kRows, size.height - y), count, pixel});
             }
             return to;
           };
         }});
  }
}

// These also compute their weights, which is the same code for every instruction set.
void add_resampling(Cases& cases) {
  struct Kind {
    std::string name;
    Filter filter;
    double scale;
  };
  const Kind kinds[] = {{"bilinear from 0.8x", Filter::kBilinear, 0.8},
                        {"bilinear from 1.45x", Filter::kBilinear, 1.45},
                        {"bicubic from 1.45x", Filter::kBicubic, 1.45},
                        {"bilinear from 6x", Filter::kBilinear, 6}};
  for (bool across : {true, false}) {
    for (const Kind& kind : kinds) {
      const std::string name = across ? "resample_across, " : "resample_down, ";
      cases.push_back({name + kind.name, [=](Size size, Rng& rng, Scratch& scratch) {
                         Size input = size;
                         int& extent = across ? input.width : input.height;
                         extent = std::ceil(extent * kind.scale);
                         const Image from = noise(input, rng, scratch);
                         const Instruction step{Opcode::kResample,
                                                {1.0 * size.height, 1.0 * size.width,
                                                 static_cast<double>(kind.filter)}};
                         return [=, &scratch] {
                           return kResample.run(step, input, from, Rect::of(size), scratch);
                         };
                       }});
    }
  }
}

void add_colours(Cases& cases) {
  for (bool on_tensor : {false, true}) {
    const std::string whose = on_tensor ? ", as torch" : ", as Pillow";
    cases.push_back(
        on_planes("luma" + whose, 1, [=](auto* in, const Image& from, double, auto* out, auto) {
          kernels().luma(in, from.plane_stride, from.width(), on_tensor, out);
        }));
    cases.push_back(
        on_planes("shift_hue" + whose, 3,
                  [=](auto* in, const Image& from, double amount, auto* out, auto stride) {
                    kernels().shift_hue(in, from.plane_stride, from.width(), amount - 0.5,
                                        on_tensor, out, stride);
                  }));
  }
  const std::pair<std::string, Blend> forms[] = {{"as Pillow", Blend::kPillow},
                                                 {"as a fused Pillow", Blend::kPillowFused},
                                                 {"weighted", Blend::kWeighted},
                                                 {"towards the base", Blend::kTowardsBase}};
  for (const auto& form : forms) {
    cases.push_back(on_planes("blend, " + form.first, 1,
                              [=](auto* in, const Image& from, double amount, auto* out, auto) {
                                // Tenths give results that are whole levels but for rounding.
                                const double factor = std::round(40 * amount - 10) / 10;
                                kernels().blend(in, in + from.plane_stride, from.width(), factor,
                                                form.second, out);
                              }));
  }
  cases.push_back(on_planes("smooth", 1, [](auto* in, const Image& from, double, auto* out, auto) {
    kernels().smooth(in, from.row_stride, from.width(), out);
  }));
  cases.push_back(
      on_planes("box_mean", 1, [](auto* in, const Image& from, double amount, auto* out, auto) {
        const uint8_t* taps[] = {in - 2, in - 1, in, in + 1, in + 2};
        const uint32_t inner = (1 << kBoxBits) / (3 + 2 * amount);
        kernels().box_mean(taps, {1, inner, ((1 << kBoxBits) - 3 * inner) / 2}, from.width(), out);
      }));
}

template <typename T>
Image as_row(T* items, size_t count) {
  return {reinterpret_cast<uint8_t*>(items), 1, Rect::of({1, static_cast<int>(count * sizeof(T))})};
}

KernelCall summarise(Size size, Rng& rng, Scratch& scratch) {
  const Image from = noise(size, rng, scratch);
  uint64_t* figures = scratch.take<uint64_t>(4);
  return [=] {
    Summary summary;
    for (int y = 0; y < size.height; ++y) kernels().summarise(from.row(0, y), size.width, summary);
    std::ranges::copy(
        std::array<uint64_t, 4>{summary.sum, summary.squares, summary.lowest, summary.highest},
        figures);
    return as_row(figures, 4);
  };
}

void add_warps(Cases& cases) {
  for (bool cubic : {false, true}) {
    const std::string name = cubic ? "bicubic" : "bilinear";
    cases.push_back(
        {"find_places and interpolate, " + name, [=](Size size, Rng& rng, Scratch& scratch) {
           const Image from = noise(size, rng, scratch), to = tight(3, size, scratch);
           const Places places{scratch.take<int32_t>(size.width), scratch.take<double>(size.width),
                               scratch.take<double>(size.width)};
           uint32_t* words = scratch.take<uint32_t>(4 * size.width);
           const double scale = rng.real(0.5, 1);
           return each_row(to, [=](int y, uint8_t*) {
             const double line[] = {scale, 0, 0, scale / size.width, 1.0 * y, 0};
             kernels().find_places(line, {0, size.width}, from.row_stride, y % 2, places);
             for (int c = 0; c < 3; ++c) {
               kernels().interpolate(from.row(c, 0), from.row_stride, places, size.width, cubic,
                                     y % 2, words, to.row(c, y));
             }
           });
         }});
  }
}

// Kernels that cannot do the two at once do one after the other.
KernelCall resample_down_to_float(Size size, Rng& rng, Scratch& scratch) {
  const Size input{(3 * size.height + 1) / 2, size.width};
  const Image from = noise(input, rng, scratch);
  const Instruction resize{
      Opcode::kResample,
      {1.0 * size.height, 1.0 * size.width, static_cast<double>(Filter::kBilinear)}};
  std::vector<Stage> stages{{resize, input, Rect::of(size)}};
  if (rng.integer(0, 1)) stages.push_back({{Opcode::kFlip, {1}}, size, Rect::of(size)});
  const Output output = imagenet_output();
  uint8_t* to = scratch.take<uint8_t>(output.bytes(size));
  return [=, &scratch] {
    const bool is_fused = run_and_write(stages, from, output, to, true, scratch);
    // Only this form takes any weights.
    if (!is_fused && kernels().name == std::string_view("neon") && size.width >= 16) {
      throw std::logic_error("a resize was not fused with the conversion to float");
    }
    return as_row(to, output.bytes(size));
  };
}

void add_floats(Cases& cases) {
  for (bool mirrored : {false, true}) {
    cases.push_back(
        {mirrored ? "to_float, mirrored" : "to_float", [=](Size size, Rng& rng, Scratch& scratch) {
           Image from = noise(size, rng, scratch);
           if (mirrored) from = kFlip.run({Opcode::kFlip, {1}}, size, from, from.area, scratch);
           const Output output = imagenet_output();
           uint8_t* to = scratch.take<uint8_t>(output.bytes(size));
           return [=, &scratch] {
             output.write(from, to, true, scratch);
             return as_row(to, output.bytes(size));
           };
         }});
  }
  cases.push_back({"normalize", [](Size size, Rng& rng, Scratch& scratch) {
                     const size_t count = size.height * size.width;
                     float* values = scratch.take<float>(count);
                     Pattern shifts, divisors;
                     for (std::span<float> floats :
                          {std::span(values, count), {shifts}, {divisors}}) {
                       for (float& value : floats) value = rng.real(0.1, 1);
                     }
                     return [=] {
                       kernels().normalize(values, count, shifts, divisors, values);
                       return as_row(values, count);
                     };
                   }});
}

void add_twisters(Cases& cases) {
  cases.push_back({"twister", [](Size size, Rng& rng, Scratch& scratch) {
                     auto* seeds = scratch.take<uint32_t>(size.width);
                     for (int i = 0; i < size.width; ++i) seeds[i] = rng.word();
                     auto* words = scratch.take<uint32_t>(size.width * size.height);
                     return [=] {
                       kernels().twister(seeds, size.width, size.height, words);
                       return as_row(words, size.width * size.height);
                     };
                   }});
  for (bool from_keys : {false, true}) {
    cases.push_back({from_keys ? "seed_twisters, keys" : "seed_twisters, numbers",
                     [=](Size size, Rng& rng, Scratch& scratch) {
                       std::array<uint32_t, kSeedsInBlock> seeds;
                       for (uint32_t& seed : seeds) seed = rng.word();
                       const KeyTail tail(size.width % 3, rng.word());
                       auto* states = scratch.take<TwisterWords>(kSeedsInBlock);
                       return [=] {
                         kernels().seed_twisters(seeds.data(), from_keys ? &tail : nullptr, states);
                         return as_row(states, kSeedsInBlock);
                       };
                     }});
  }
}

}  // namespace

jpeg::BlockPair random_steps(int largest, Rng& rng) {
  jpeg::BlockPair steps;
  for (int at : jpeg::kZigzag) {
    steps.values[at] = steps.values[at + jpeg::BlockPair::kSecond] = rng.integer(1, largest);
  }
  return steps;
}

Output imagenet_output() {
  const Formula formulas[] = {
      {1 / 255.0, 0.485f, 0.229f}, {1 / 255.0, 0.456f, 0.224f}, {1 / 255.0, 0.406f, 0.225f}};
  std::vector<float> table;
  for (const Formula& formula : formulas) {
    const float mean = formula.shift, deviation = formula.divisor;
    for (int level = 0; level < kLevels; ++level)
      table.push_back((level / 255.f - mean) / deviation);
  }
  return {false, table, formulas};
}

std::vector<KernelCase> kernel_cases() {
  Cases cases{{"copy_until", copy_until},
              {"double_width", double_width},
              {"ycc_to_rgb", ycc_to_rgb},
              {"look_up", look_up},
              {"summarise", summarise},
              {"resample_down_to_float, bilinear from 1.5x", resample_down_to_float}};
  for (auto add : {add_inverse_dcts, add_resampling, add_floats, add_unfiltering, add_layouts,
                   add_colours, add_warps, add_twisters}) {
    add(cases);
  }
  return cases;
}

}  // namespace stoker::digests

// Every primitive, in every variant, on random images and random parts of its output.
#include <cmath>
#include <stdexcept>

#include "driver.h"
#include "primitive.h"

namespace stoker::digests {
namespace {

constexpr int kCases = 200;
constexpr int kLongestSide = 150;

// draw(rng) gives one case's instruction.
template <typename Draw>
void check(const std::string& name, Draw draw) {
  Rng rng;
  Digest digest;
  Scratch scratch;
  int refused = 0;
  for (int number = 0; number < kCases; ++number) {
    scratch.rewind();
    const Size size = rng.size(kLongestSide);
    const Image image = random_image(rng, size, number % 4 ? 3 : 1, scratch);
    const Instruction instruction = draw(rng);
    const Primitive& step = primitive(instruction.opcode);
    const Rect wanted = rng.part_of(step.output_size(instruction, size));
    const Image needed = image.part(step.needs(instruction, size, wanted));
    try {
      digest.add(settled(step.run(instruction, size, needed, wanted, scratch), scratch));
    } catch (const std::range_error&) {
      // The core leaves such a sample to Python. Which ones it leaves must not vary either.
      digest.add(std::span(&number, 1));
      ++refused;
    }
  }
  if (refused > kCases / 2) throw std::logic_error(name + " refused most of its cases");
  report(name, digest);
}

double whole(Rng& rng, int lowest, int highest) { return rng.integer(lowest, highest); }
double side(Rng& rng) { return whole(rng, 1, kLongestSide); }
double level(Rng& rng) { return whole(rng, 0, kLevels - 1); }
double coin(Rng& rng) { return whole(rng, 0, 1); }

// Calls visit(name, position) for each name. The lists follow the core's enumerations.
template <typename Visit>
void for_each_of(std::initializer_list<std::string> names, Visit visit) {
  double position = 0;
  for (const std::string& name : names) visit(name, position++);
}

void check_geometry() {
  for_each_of({"constant", "edge", "reflect", "symmetric"}, [](auto name, double border) {
    check("window, " + name, [=](Rng& rng) -> Instruction {
      return {Opcode::kWindow,
              {whole(rng, -20, 40), whole(rng, -20, 40), side(rng), side(rng), border, level(rng),
               level(rng), level(rng)}};
    });
  });
  check("flip", [](Rng& rng) -> Instruction { return {Opcode::kFlip, {coin(rng)}}; });
  check("transpose", [](Rng&) -> Instruction { return {Opcode::kTranspose, {}}; });
  check("nearest",
        [](Rng& rng) -> Instruction { return {Opcode::kNearest, {side(rng), side(rng)}}; });
  check("fill", [](Rng& rng) -> Instruction {
    return {Opcode::kFill,
            {whole(rng, 0, 40), whole(rng, 0, 40), side(rng), side(rng), level(rng), level(rng),
             level(rng)}};
  });
}

void check_resampling() {
  for_each_of({"box", "bilinear", "hamming", "bicubic", "lanczos", "mks2013", "mks2021"},
              [](auto name, double filter) {
                for_each_of({", as Pillow", ", as torch", ", as a fused Pillow"},
                            [&](auto whose, double who) {
                              check("resample, " + name + whose, [=](Rng& rng) -> Instruction {
                                return {Opcode::kResample,
                                        {side(rng), side(rng), filter, coin(rng), 1.0 * (who == 1),
                                         1.0 * (who == 2)}};
                              });
                            });
              });
}

void check_warps(const std::string& rounding, double fused) {
  for (int order : {0, 1, 3}) {
    for_each_of({"scaling", "shearing"}, [=](auto name, double shear) {
      check("warp, order " + std::to_string(order) + ", " + name + rounding, [=](Rng& rng) {
        // Tenths give results that are whole levels but for rounding.
        const bool in_tenths = coin(rng);
        const auto real = [&](double lowest, double highest) {
          const double value = rng.real(lowest, highest);
          return in_tenths ? std::round(value * 10) / 10 : value;
        };
        return Instruction{Opcode::kWarp,
                           {side(rng), side(rng), real(0.3, 1.7), shear * real(-1, 1),
                            real(-20, 20), shear * real(-1, 1), real(0.3, 1.7), real(-20, 20),
                            1.0 * order, fused, level(rng), level(rng), level(rng)}};
      });
    });
  }
}

void check_blurs_and_blends(const std::string& rounding, double fused) {
  check("blur" + rounding, [=](Rng& rng) -> Instruction {
    return {Opcode::kBlur, {rng.real(0, 5), rng.real(0, 5), coin(rng), fused}};
  });
  check("blend" + rounding, [=](Rng& rng) -> Instruction {
    return {Opcode::kBlend, {whole(rng, -10, 20) / 10, fused, level(rng), level(rng), level(rng)}};
  });
}

double amount_of(Adjustment kind, Rng& rng) {
  switch (kind) {
    case Adjustment::kHue:
      return rng.real(-0.5, 0.5);
    case Adjustment::kPosterize:
      return rng.integer(0, 8);
    case Adjustment::kSolarize:
      return rng.real(0, kLevels);
    default:
      return rng.integer(0, 1) ? rng.real(0, 2) : rng.integer(0, 20) / 10.0;
  }
}

void check_colours(const std::string& whose, double who) {
  const double on_tensor = who == 1, fused = who == 2;
  check("grey" + whose,
        [=](Rng& rng) -> Instruction { return {Opcode::kGrey, {1 + 2 * coin(rng), on_tensor}}; });
  for_each_of({"none", "brightness", "contrast", "saturation", "hue", "sharpness", "invert",
               "posterize", "solarize", "autocontrast", "equalize"},
              [&](auto name, double kind) {
                check("adjust, " + name + whose, [=](Rng& rng) -> Instruction {
                  const double amount = amount_of(static_cast<Adjustment>(kind), rng);
                  return {Opcode::kAdjust, {kind, amount, on_tensor, fused}};
                });
              });
}

}  // namespace

void check_primitives() {
  check_geometry();
  check_resampling();
  for_each_of({"", ", fused"}, check_warps);
  for_each_of({"", ", fused"}, check_blurs_and_blends);
  for_each_of({", as Pillow", ", as torch", ", as a fused Pillow"}, check_colours);
  check("moments", [](Rng&) -> Instruction { return {Opcode::kMoments, {}}; });
}

}  // namespace stoker::digests

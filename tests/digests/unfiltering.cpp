// Crops of PNG rows with random bytes and filters. Inflating them is libdeflate's part.
#include "driver.h"
#include "kernels.h"
#include "png.h"

namespace stoker::digests {

void check_png() {
  constexpr int kPictures = 40, kLongestSide = 200;
  constexpr std::pair<int, int> kKinds[] = {{kHasPalette, 1}, {kHasPalette, 4},
                                            {kIsGrey, 8},     {kIsGrey | kIsDeep, 16},
                                            {0, 8},           {kHasAlpha, 8}};
  Rng rng;
  Scratch scratch;
  Digest digest;
  for (const auto& [hints, depth] : kKinds) {
    for (int number = 0; number < kPictures; ++number) {
      Header header{.size = rng.size(kLongestSide), .hints = static_cast<uint8_t>(hints)};
      header.depth = depth;
      const int planes = planes_of(header);
      const size_t stride = 1 + (header.size.width * std::min(depth, 8) * planes + 7) / 8;
      std::vector<uint8_t> rows((header.size.height + Band::kRows) * stride + Band::kMargin);
      for (size_t at = 0; at < rows.size(); ++at) {
        rows[at] = rng.word() % (at % stride ? kLevels : int{kRowFilters});
      }
      scratch.rewind();
      const Rect crop = rng.part_of(header.size);
      digest.add(*png::unfilter({rows.data(), {}, false}, header, {planes}, crop, scratch));
    }
  }
  report("png", digest);
}

}  // namespace stoker::digests

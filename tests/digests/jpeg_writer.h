// Baseline JPEG files with random coefficients, so that the driver needs no library and no data.
#pragma once

#include <vector>

#include "driver.h"

namespace stoker::digests {

struct JpegSettings {
  Size size;
  int channels = 3;
  // The luma blocks for each block of chroma.
  Size sampling{2, 2};
  int restart_interval = 0;
  // No quantisation step is larger than this.
  int coarseness = 8;
  // No block has a coefficient after this place in the zigzag.
  int detail = 63;
};

std::vector<uint8_t> random_jpeg(const JpegSettings& settings, Rng& rng);

}  // namespace stoker::digests

// Primitives that change a pixel's colour.
#include "kernels.h"
#include "primitive.h"

namespace stoker {
namespace {

Image run_grey(const Instruction& step, Size, const Image& image, Rect wanted, Scratch& scratch) {
  Image grey = image;
  if (image.channels == 3) {
    const Image from = planar(image, scratch);
    grey = scratch.image(1, wanted);
    for (int y = 0; y < grey.height(); ++y) {
      kernels().luma(from.row(0, y), from.plane_stride, grey.width(), grey.row(0, y));
    }
  }
  return grey.repeated(step.integer(0) == 3 ? 3 : 1);
}

}  // namespace

const Primitive kGrey{same_size, same_part, run_grey};

}  // namespace stoker

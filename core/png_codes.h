// libdeflate gives a meaning to some Huffman codes that zlib, and so Pillow, refuses.
#pragma once

#include "digest.h"

namespace stoker::png {

// Whether the beginning of a zlib stream, which libdeflate has accepted, has none of those codes.
// A faulty writer shows itself there, and checksums find damage anywhere. To read all of a photo's
// codes would take nearly as long as inflating it.
bool begins_strictly(Bytes stream);

}  // namespace stoker::png

#pragma once

#include <memory>
#include <ringlane/stream/pipeline.hpp>

#include "stream/external_source.hpp"

namespace ringlane::stream::detail {

/// For Overflow::newest. A ring that others fill gives its pages back in order, so none can be
/// skipped there. This source empties it on the host, and copies the latest page to the pipeline's
/// own ring.
std::shared_ptr<Source> take_newest_pages(std::shared_ptr<ExternalSource> source,
                                          const Device& device, const Options& options);

}  // namespace ringlane::stream::detail

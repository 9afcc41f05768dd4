// Streams an instrument's pages through kernels. docs/streams.md walks through it. A stage that
// rejects, replies or asks about its frame includes <ringlane/device/stream.cuh>.
#pragma once

#include <ringlane/ringlane.hpp>
#include <ringlane/stream/external.hpp>
#include <ringlane/stream/guarded_buffer.hpp>
#include <ringlane/stream/layout.hpp>
#include <ringlane/stream/pipeline.hpp>
#include <ringlane/stream/producer.hpp>
#include <ringlane/stream/sinks.hpp>
#include <ringlane/stream/sources.hpp>
#include <ringlane/stream/stage.hpp>
#include <ringlane/stream/statistics.hpp>

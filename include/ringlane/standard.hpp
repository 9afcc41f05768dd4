// The standard library's smart pointers, std::function and durations, for the other headers.
//
// nvcc reads each header three times. Most of <chrono>, <functional> and <memory> is streams,
// formatting and algorithms, so there only libstdc++'s parts that hold these types are read.
#pragma once

#if defined(__NVCC__) && __has_include(<bits/chrono.h>) && __has_include(<bits/shared_ptr.h>) && \
    __has_include(<bits/std_function.h>)
#include <bits/chrono.h>
#include <bits/shared_ptr.h>
#include <bits/std_function.h>
#else
#include <chrono>
#include <functional>
#include <memory>
#endif

// What libringlane offers the small libraries that are loaded ahead of the driver.
#pragma once

extern "C" {

/// Returns what the application is to call in place of the driver's `symbol`.
void* ringlane_interpose(const char* symbol, void* real);

/// The interposer is in the process, though the driver may not be yet.
void ringlane_interpose_attach();

/// The main thread is ending, and no exit handler has run yet.
void ringlane_interpose_note_exit();

/// The application has begun to trace its kernels.
void ringlane_interpose_note_profiler();

/// The application is about to read a clock, from code at `caller`.
void ringlane_interpose_note_clock(const void* caller);

}  // extern "C"

// What libringlane offers the small libraries that are loaded ahead of the driver.
#pragma once

extern "C" {

/// Returns what the application is to call in place of the driver's `symbol`.
void* ringlane_interpose(const char* symbol, void* real);

/// The interposer is in the process, though the driver may not be yet.
void ringlane_interpose_attach();

/// The main thread is ending, and no exit handler has run yet.
void ringlane_interpose_note_exit();

/// From now on, every call is to go straight to the driver. `cause` is for the report.
void ringlane_interpose_step_aside(const char* cause);

/// The application is about to read a clock, from code at `caller`.
void ringlane_interpose_note_clock(const void* caller);

}  // extern "C"

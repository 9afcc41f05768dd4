// What a running stream is told by signals.
#pragma once

namespace ringlane::cli {

/// From now on, the first SIGINT, SIGTERM or SIGHUP asks the run to end, the second not to wait for
/// that, and the third ends the process. SIGUSR2, which launchers pass on and do not act on, always
/// counts as the first. SIGUSR1 asks for a reload, and a closed pipe is an error like any other.
void catch_stream_signals();

/// As the first such signal does. Any thread may call these.
void request_end();
bool end_requested();

/// Whether the second has come.
bool haste_requested();

/// Whether SIGUSR1 has come since the last call.
bool take_reload_request();

}  // namespace ringlane::cli

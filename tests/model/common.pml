// What the models share.

// check.py compiles a model once, and names the safeguard to leave out in the environment.
local byte without;  // It never changes, so Spin need not interleave the reading of it.
#define HAS(safeguard) (without != safeguard)

inline choose_safeguards() {
#ifdef WITHOUT
  without = WITHOUT
#else
  c_code { now.without = atoi(getenv("WITHOUT")); }
#endif
}

inline lock(held) { atomic { !held -> held = true } }

// detail::Doorbell. A sleeper blocks until its ticket is old.
#define RING(bell) bell++
#define SLEEP(bell, ticket) (bell != ticket)

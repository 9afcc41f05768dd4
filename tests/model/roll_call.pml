// GridWorkers: a wide run's workers are the blocks that start in time, on a GPU that has no room
// for all of them. They must agree on who they are, and meet at their barrier.
#include "common.pml"

// Safeguards.
#define TIME_LIMIT 1   // The first block does not wait for all the others.
#define CLOSING_ADD 2  // One atomic addition closes the roll and counts it.
#define CLEARING 3     // A run clears the counters of the next,
#define PARITY 4       // which are not its own.

#define BLOCKS (3)
#define RUNS (3)
#define CLOSED (128)
#define COUNTERS(number) (HAS(PARITY) -> (number) % 2 : 0)

byte room;  // For how many more blocks.
byte roll[2], workers[2], arrivals[2];  // RunState::Counters.
byte ranks;                             // A bit for each that has passed the barrier.
byte running;

inline call_roll() {
  if
  :: rank == 0 ->
     roll[own] == BLOCKS || HAS(TIME_LIMIT);
     if
     :: HAS(CLOSING_ADD) -> d_step { size = roll[own]; roll[own] = roll[own] + CLOSED }
     :: else -> size = roll[own]; roll[own] = roll[own] + CLOSED
     fi;
     workers[own] = size
  :: else -> workers[own] != 0 -> size = workers[own]
  fi
}

// with_workers().
proctype block(byte number; byte index) {
  byte own, next, rank, size;
  atomic { room > 0 -> room--; own = COUNTERS(number); next = COUNTERS(number + 1) }
  if
  :: index == 0 && HAS(CLEARING) -> d_step { roll[next] = 0; workers[next] = 0; arrivals[next] = 0 }
  :: else
  fi;
  d_step { rank = roll[own]; roll[own]++ }
  if
  :: rank < CLOSED ->
     call_roll();
     assert(rank < size);
     arrivals[own]++;
     arrivals[own] >= size;
     ranks = ranks | 1 << rank
  :: else
  fi;
  d_step { room++; running-- }
}

init {
  byte number, index;
  choose_safeguards();
  select(room : 1 .. BLOCKS);
  for (number : 1 .. RUNS) {
    atomic {
      ranks = 0;
      running = BLOCKS;
      for (index : 0 .. BLOCKS - 1) { run block(number, index) }
    }
    running == 0 && _nr_pr == 1;
    assert(ranks != 0 && ranks == (1 << workers[COUNTERS(number)]) - 1)
  }
}

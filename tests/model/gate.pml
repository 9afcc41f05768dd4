// The gate by which a steward cuts a batch short when a lease ends. The warps of a team all run
// exactly the tasks that the steward reports, and meet at the same barriers on the way.

#define SEQUENCE 1

#define MARK 1       // Steward::shut_gate marks the gate before it reads `started`,
#define AWAIT 2      // and pass_gate() waits for the mark to go.
#define IN_ORDER 3   // A multiprocessor performs tell() before a later hear().
#define OWN_ARENA 4  // Row::run() meets between blocks only if its own task uses the arena.

#include "choices.pml"

#define WARPS 2
#define TASKS 4
#define LOOKED_UP 2  // The tasks that a Row covers: 32 in the code.
#define OPEN 255
#define SHUTTING 0
#define min(a, b) (a < b -> a : b)

byte started = 1, gate = OPEN;  // Of the Cabin.
byte uses_arena;                // A bit for each task. All have several blocks for the team.
byte reported = TASKS;
byte ran[WARPS];

mtype = {team, span};
byte arrived[3], passed[3];

inline meet(barrier) {
  atomic {
    seen = passed[barrier];
    arrived[barrier] = (arrived[barrier] + 1) % WARPS;
    passed[barrier] = passed[barrier] + (arrived[barrier] == 0)
  }
  atomic { passed[barrier] != seen -> seen = 0 }
}

// approach_gate()
inline approach_gate() {
  if
  :: started = at + 1; heard = gate
  :: !kept(IN_ORDER) -> heard = gate; started = at + 1
  fi
}

// run_sequence()
proctype warp(byte id) {
  byte at, stop, arenas, heard, seen;
  do
  :: stop = min(at + LOOKED_UP, TASKS);  // run_row()
     arenas = uses_arena & ((1 << stop) - (1 << at));
     do
     :: if  // Row::run()
        :: (kept(OWN_ARENA) -> arenas & (1 << at) : arenas) -> meet(team)
        :: else
        fi;
        at++;
        meet(span);
        approach_gate();
        if
        :: at >= min(heard, stop) -> break
        :: else
        fi
     od;
     if
     :: at == TASKS -> break
     :: else
     fi;
     approach_gate();  // pass_gate()
     if
     :: heard == SHUTTING && kept(AWAIT) -> atomic { gate != SHUTTING -> heard = gate }
     :: else
     fi;
     if
     :: heard <= at -> break
     :: else
     fi
  od;
  ran[id] = at
}

// Steward::shut_gate
proctype steward() {
  gate = (kept(MARK) -> SHUTTING : gate);
  reported = min(started, TASKS);
  gate = reported
}

init {
  byte id;
  atomic {
    choose();
    select(uses_arena : 0 .. (1 << TASKS) - 1);
    for (id : 0 .. WARPS - 1) { run warp(id) }
    run steward()
  }
  timeout;
  for (id : 0 .. WARPS - 1) { assert(ran[id] == reported) }
}

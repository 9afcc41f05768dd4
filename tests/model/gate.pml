// The gate by which a steward cuts a batch short when a lease ends. The warps of a team all run
// exactly the tasks that the steward reports, and meet at the same barriers on the way.

#define SEQUENCE 1

#define MARK 1       // Steward::shut_gate marks the gate before it reads `started`,
#define AWAIT 2      // and pass_gate() waits for the mark to go.
#define IN_ORDER 3   // A multiprocessor performs tell() before a later hear().
#define WHOLE_ROWS 4 // A warp that has seen the mark stays in its row.

#include "choices.pml"

#define WARPS 2
#define TASKS 4
#define LOOKED_UP 2  // The tasks that a Row covers: 32 in the code.
#define OPEN 255
#define SHUTTING 0
#define min(a, b) (a < b -> a : b)

byte started = 1, gate = OPEN;  // Of the Cabin.
byte one_block;                 // A bit for each task: a row that it starts meets at the team's barrier.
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
  byte at, stop, heard, seen;
  mtype between;
  do
  :: stop = min(at + LOOKED_UP, TASKS);  // run_row()
     between = (one_block & (1 << at) -> team : span);
     do
     :: at++;  // run_tasks()
        meet(between);
        approach_gate();
        if
        :: at >= min(heard, stop) ->
           if
           :: at == TASKS -> goto over
           :: else
           fi;
           approach_gate();  // pass_gate()
           if
           :: heard == SHUTTING && kept(AWAIT) -> atomic { gate != SHUTTING -> heard = gate }
           :: else
           fi;
           if
           :: heard <= at -> goto over
           :: heard > at && (at == stop || !kept(WHOLE_ROWS)) -> break
           :: else
           fi
        :: else
        fi
     od
  od;
over:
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
    select(one_block : 0 .. (1 << TASKS) - 1);
    for (id : 0 .. WARPS - 1) { run warp(id) }
    run steward()
  }
  timeout;
  for (id : 0 .. WARPS - 1) { assert(ran[id] == reported) }
}

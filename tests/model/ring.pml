// A stream's ring: a run's idle exit against the host's post, and ending or renewing a run.
// Every task must run once and in order, whether it is resident or launched.
#include "common.pml"

// Safeguards.
#define LAST_LOOK 1     // Having said that it leaves, a run reads the next slot once more.
#define HOST_LOOK 2     // Having written a slot, the host reads Ring::leaving.
#define HOST_FENCE 3    // That read does not pass the write.
#define NUMBERED_END 4  // A run passes over the end packets of earlier ones.
#define RESUME 5        // A run starts where the last one stopped, if that is later than `first`.
#define END_FIRST 6     // The host ends the run before it launches.

#define TASKS (3)
#define RENEWALS (2)
#define SLOTS (3 * TASKS + RENEWALS)

mtype = {TASK, END, RUN, LAUNCH};

chan stream = [SLOTS] of {mtype, byte, byte};  // RUN, number, first; or LAUNCH, task.
mtype op[SLOTS];
byte payload[SLOTS];
byte written;  // ResidentRing::position_.
byte leaving;  // Ring::leaving.
byte stopped;  // RunState::position.
byte ended;    // How many tasks have run.

// The host's own.
byte number;
bool is_open;

inline write(kind, value) { d_step { op[written] = kind; payload[written] = value; written++ } }

inline launch_run(from) { number++; stream ! RUN, number, from }

inline close_run() {
  if
  :: is_open -> write(END, number); is_open = false
  :: else
  fi
}

inline renew_from(from) { launch_run(from); write(END, number - 1) }

// Stream::submit and ResidentRing::push.
inline push(task) {
  if
  :: leaving == number -> close_run()
  :: else
  fi;
  if
  :: !is_open -> launch_run(written); is_open = true
  :: else
  fi;
  first = written;
  has_left = leaving == number;
  write(TASK, task);
  if
  :: HAS(HOST_FENCE) -> has_left = HAS(HOST_LOOK) && leaving == number
  :: else
  fi;
  if
  :: has_left -> renew_from(first)
  :: else
  fi
}

proctype host() {
  byte tasks, renewals, first;
  bool has_left;
  do
  :: tasks < TASKS -> push(tasks); tasks++
  :: tasks < TASKS ->  // Stream::append_launch.
     if
     :: HAS(END_FIRST) -> close_run()
     :: else
     fi;
     stream ! LAUNCH, tasks, 0;
     tasks++
  :: is_open -> close_run()                                             // Stream::recall.
  :: is_open && renewals < RENEWALS -> renew_from(written); renewals++  // Stream::keep_warm.
  :: tasks == TASKS -> break
  od
}

inline run_task(task) { d_step { assert(task == ended); ended++ } }

// serve() and RingReader. The run's time may be up at any moment.
inline serve() {
  position = (HAS(RESUME) && stopped > first -> stopped : first);
  is_leaving = false;
  do
  :: position < written && op[position] == TASK -> run_task(payload[position]); position++
  :: position < written && op[position] == END ->
     if
     :: payload[position] >= own || !HAS(NUMBERED_END) -> break
     :: else -> position++
     fi
  :: !is_leaving -> leaving = own; is_leaving = true
  :: position == written && is_leaving -> break
  :: position == written && !HAS(LAST_LOOK) -> leaving = own; break
  od;
  stopped = position
}

proctype gpu() {
  byte own, first, position;
  bool is_leaving;
end:
  do
  :: stream ? LAUNCH, own, _ -> run_task(own)
  :: stream ? RUN, own, first -> serve()
  od
}

init {
  atomic { choose_safeguards(); run host(); run gpu() }
  timeout -> assert(ended == TASKS)
}

// The host: submitters, the dispatcher and Resident. The including file is the back end: it defines
// `resume()`, `park()`, `stopped` and the proctype `worker`.

mtype = {awake, probing, parked};
mtype activity = parked;
bool activity_mutex;
byte unwritten;  // Positions that are reserved, and have no stamp yet.
bool seen_stopped = true;
bool conditions_seen;  // Record::conditions_seen.

#define can_lock (!activity_mutex || !kept(ACTIVITY_MUTEX))

// Resident::wake_slowly
inline wake_slowly() {
  if
  :: atomic { activity == probing -> activity = awake }
  :: activity != probing ->
     if
     :: can_lock && activity != parked
     :: atomic { can_lock && activity == parked -> activity_mutex = true; activity = awake }
        resume();
        activity_mutex = false
     fi
  fi
}

// Resident::wake
inline wake() {
  if
  :: activity != awake -> wake_slowly()
  :: else
  fi
}

// Ring::write
inline stamp(packet) { atomic { stamped[packet] = true; unwritten-- } }

// append() in queue.cpp. The stamp may stay in the store buffer until the next locked instruction.
proctype submitter(byte packet) {
  unwritten++;  // Ring::reserve
  if
  :: stamp(packet); wake()
  :: activity != awake -> stamp(packet); wake_slowly()
  :: activity == awake -> stamp(packet)
  fi
}

// Engine::place
proctype placer() {
  atomic { stamped[0] = true; stamped[1] = true }
  wake()
}

// Wakes nobody, and may stop after any change.
proctype hardware() {
  if :: signal = true :: goto done fi;
  if :: signal = false :: goto done fi;
  if :: variant == RELAPSE -> signal = true :: true fi;
done:
}

#define waiting (has_wait && stamped[1] && runs[1] == 0)  // In Engine::lane_waiters_.
#define has_news \
  (waiting && (signal != conditions_seen || (signal && kept(DOUBT))) && kept(WATCH))

// Engine::tend_executor and Resident::tend, whose parts may come in any order here.
proctype dispatcher() {
end:
  do
  :: atomic { activity == parked && has_news -> conditions_seen = signal }  // wake_for_conditions
     wake()
  :: atomic { activity == parked && !seen_stopped && stopped -> seen_stopped = true }
     if
     :: on_offer > 0 && kept(OFFERS_AT_STOP) -> wake()  // Resident::has_offers
     :: else
     fi
  :: atomic {
       activity == awake ->
       if
       :: waiting -> conditions_seen = signal
       :: true  // Resident::probe_is_due came just before a wake().
       fi
     }
     activity = probing;  // Only this thread takes it from awake, so the exchange succeeds.
     if
     :: unwritten != 0 && kept(WRITTEN) -> wake_slowly()  // Ring::is_written
     :: else -> atomic { has_probe = 0; answered = false }
     fi
  :: activity == probing && answered ->
     if
     :: can_lock && activity != probing && kept(PARK_EXCHANGE)
     :: atomic {
          can_lock && (activity == probing || !kept(PARK_EXCHANGE)) ->
          activity_mutex = true;
          activity = parked
        }
        park();
        atomic { seen_stopped = false; activity_mutex = false }
     fi
  od
}

init {
  byte id;
  atomic {
    choose();
    for (id : 0 .. workers - 1) { run worker(id) }
    run dispatcher();
    if
    :: has_wait -> run placer(); run hardware()
    :: variant == PARKED -> run submitter(0)
    :: variant == OPENED -> phase = offered; offer(); wake(); run submitter(0)  // open_lane()
    :: else -> run submitter(0); run submitter(1)
    fi
  }
  timeout;  // Nothing can move any more, so all must be parked, with no task left that could run.
  assert(activity == parked && !activity_mutex && stopped && busy == 0 && on_offer == 0);
  assert(has_wait || (runs[0] == 1 && runs[1] == (variant >= ORDERED)));
  assert(!has_wait || runs[1] == 1 || (phase == blocked && !signal))
}
